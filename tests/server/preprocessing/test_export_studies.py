"""Studies of a synthetic REDCap project, from its exports to the predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flame_client.site.policy import Policy
from flame_common.data.cohort import Cohort
from flame_common.data.mapping import SiteMapping
from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_common.study import CohortSettings
from flame_server.commands.evaluate import evaluate_file
from flame_server.commands.predict import predict_file
from support import redcap
from support.local import simulate_locally
from support.sites import deploy, make_sites
from support.tables import QUICK

LINEAR = {"target": "relapse", "network.model": "none", "trees.mode": "none", "sites_alone": False}
LINEAR |= {"linear.enabled": True, "linear.penalty": 1}
FLAT = redcap.flattened()
RAW = redcap.raw(FLAT)
FEATURES = ["age", "smoking", "history___1", "history____2", "sbp"]


def export(folder, table, *, dictionary=False):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "export.csv", index=False)
    if dictionary:
        (folder / "export.dictionary.csv").write_text(redcap.DICTIONARY)
    return folder / "export.csv"


def study(folder, table, *, dictionary=False, **settings):
    data = [export(folder, table, dictionary=dictionary)]
    return simulate_locally(folder, {**QUICK, **LINEAR, "data": data, "sites": 2, **settings})


@pytest.fixture(scope="module")
def raw_run(tmp_path_factory):
    return study(tmp_path_factory.mktemp("raw"), RAW, dictionary=True)


def test_raw_labelled_and_flattened_exports_give_one_model(raw_run, tmp_path):
    assert raw_run.metrics["features"] == FEATURES
    expected = load_model(raw_run.folder).predict_proba(FLAT)
    labelled = study(tmp_path / "labelled", redcap.labelled(RAW), dictionary=True)
    for run in (labelled, study(tmp_path / "flat", FLAT)):
        np.testing.assert_array_equal(load_model(run.folder).predict_proba(FLAT), expected)


def test_a_model_reads_either_export_without_its_dictionary(raw_run, tmp_path):
    model = load_model(raw_run.folder)
    expected = model.predict_proba(FLAT)[:, 1]
    np.testing.assert_allclose(model.predict_proba(RAW)[2::4, 1], expected)
    flat = evaluate_file(raw_run.folder, export(tmp_path, FLAT), tmp_path / "scores.json")
    for table in (RAW, redcap.labelled(RAW)):
        file = export(tmp_path, table)
        predict_file(raw_run.folder, file, tmp_path / "out.csv")
        found = pd.read_csv(tmp_path / "out.csv")[2::4]
        np.testing.assert_allclose(found["p_1"], expected, atol=1e-7)
        assert found["study_no"].tolist() == FLAT["study_no"].tolist()
        scores = evaluate_file(raw_run.folder, file, tmp_path / "scores.json")
        assert scores["models"] == flat["models"]


def test_a_labelled_export_trains_without_a_dictionary(tmp_path):
    run = study(tmp_path, redcap.labelled(RAW), target="Did the patient relapse?")
    assert "History (choice=Asthma)" in run.metrics["features"]
    assert not {"Complete?.2", "Event Name", "Data Access Group"} & set(run.metrics["features"])


def test_hospitals_with_their_own_codes_and_events_as_times_need_no_id(tmp_path):
    other = RAW[480:].assign(smoking=RAW["smoking"].replace({1: 7}))
    sites = make_sites(tmp_path, [RAW[:480], other], min_sites=2)
    texts = (redcap.DICTIONARY, redcap.DICTIONARY.replace("1, Never", "7, Never"))
    for site, text in zip(sites, texts, strict=True):
        Path(site["kit"], "dictionary.csv").write_text(text)
        site["models"] = str(Path(site["kit"], "models"))
    deploy(tmp_path / "run", sites, **LINEAR, visits__time="redcap_event_name")
    model = load_model(next(Path(sites[1]["models"]).glob("*/")))
    schema = model.manifest.inputs
    assert schema.history.id == "study_no"
    assert "sbp: slope per year" in schema.feature_names
    assert "smoking = Never" in schema.input_names
    assert "postcode" not in schema.feature_names
    assert len(model.predict(other)) == 120
    assert not model.warnings(other).str.contains("smoking").any()


def test_a_private_study_reads_the_same_rows(tmp_path):
    file = export(tmp_path, redcap.labelled(RAW), dictionary=True)
    cohort = Cohort.read(file, CohortSettings(target="relapse", privacy={"epsilon": 1}))
    assert cohort.id_column == "study_no"
    assert cohort.table[FEATURES].to_numpy().tolist() == FLAT[FEATURES].to_numpy().tolist()
    assert cohort.kinds["outcome_complete"] == "bookkeeping"


def test_visits_without_any_id_ask_for_one(tmp_path):
    settings = CohortSettings(target="relapse", visits={"time": "sbp", "unit": "days"})
    plain = FLAT.rename(columns={"study_no": "patient_id"})
    assert Cohort.read(export(tmp_path, plain), settings).id_column == "patient_id"
    with pytest.raises(FlameError, match="Name it with --id"):
        Cohort.read(export(tmp_path, plain.drop(columns="patient_id")), settings)


def test_a_forbidden_question_stays_forbidden_under_its_other_names(tmp_path):
    mapping = SiteMapping().beside(export(tmp_path, RAW, dictionary=True))
    policy = Policy(forbidden_columns=["Systolic pressure", "history", "HIV"]).under(mapping)
    assert all(map(policy.forbids, ["sbp", "history___1", "HIV.1"]))
    assert not policy.forbids("age")
