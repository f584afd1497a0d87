"""Studies of visit histories, from the file to the predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from flame_common.data.histories.trends import trend_names
from flame_common.errors import FlameError
from flame_server.commands.evaluate import evaluate_file
from flame_server.commands.predict import predict_file
from support.local import model_files, simulate_locally, study_on
from support.sites import deploy, make_sites
from support.tables import save
from support.visits import FORECAST, HISTORY, adnimerge, visits

ROOT = Path(__file__).parents[3]
PAQUID = ROOT.parent / "shared" / "data" / "paquid.csv"
SMALL = {"sites": 2, "sites_alone": False, "trees.rounds": 5, "network.model": "none"}
LINEAR = {**SMALL, "trees.mode": "none", "linear": {"enabled": True, "penalty": 1}}


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    return study_on(tmp_path_factory.mktemp("forecast"), visits(300), **FORECAST, **SMALL)


def outcome(rows):
    """The study's rule, said again for one patient."""
    onset = rows["year"][rows["stage"] == "AD"].min()
    if onset <= 5:
        return "already_converted" if onset <= 2 else "converted"
    return "stable" if rows["year"][rows["stage"] == "MCI"].max() >= 5 else "censored"


def test_the_run_counts_who_was_left_out_and_trains_on_the_rest(forecast):
    expected = visits(300).groupby("id").apply(outcome).value_counts().to_dict()
    assert expected["censored"] > 20
    assert (
        forecast.metrics["conversion"] == {"years": 3, "landmark": 2, "other_stage": 0} | expected
    )
    by_class = np.sum(list(forecast.metrics["rows"].values()), axis=0)
    assert dict(zip(forecast.metrics["classes"], by_class, strict=True)).items() < expected.items()


def test_trends_are_features_where_a_value_moves(forecast):
    assert forecast.metrics["features"] == [
        *["score", *trend_names("score"), "volume", *trend_names("volume"), "schooling", "smoker"]
    ]
    assert forecast.model.manifest.inputs.visit_shape == (0, 0)
    assert forecast.metrics["test"]["models"]["fused"]["roc_auc"] > 0.9  # the last score gives 0.7


def test_no_patient_is_on_both_sides_of_a_split_or_at_two_sites(forecast):
    split = pd.read_csv(forecast.folder / "split.csv")
    by_patient = split.groupby(visits(300)["id"].to_numpy()[split["row"] - 1])
    assert by_patient.size().min() >= 4
    assert by_patient[["part", "site"]].nunique().eq(1).all(axis=None)
    sizes = {part: sum(counts) for part, counts in forecast.metrics["rows"].items()}
    assert by_patient["part"].first().value_counts().to_dict() == sizes


def test_row_order_and_visits_after_the_landmark_change_no_model(forecast, tmp_path):
    table = visits(300).sample(frac=1, random_state=0)
    table.loc[table["year"] > 2, ["score", "volume", "smoker"]] = [0, np.nan, "pipe"]
    other = study_on(tmp_path, table, **FORECAST, **SMALL)
    assert model_files(other.folder) == model_files(forecast.folder)


def test_predictions_have_a_row_for_each_patient(forecast, tmp_path):
    table = visits(40, seed=1).drop(columns="stage").sample(frac=1, random_state=0)
    predict_file(forecast.folder, *save(tmp_path, table), tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written["id"]) == list(table["id"].unique())
    assert list(written["prediction"]) == list(forecast.model.predict(table))
    for name, p in zip(written["id"][:5], written["p_converted"], strict=False):
        alone = table[table["id"].eq(name) & table["year"].le(2)].sort_values("year")
        assert forecast.model.predict_proba(alone)[:, 1] == pytest.approx([p], abs=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns="year"), "no column 'year'"),
        (lambda t: t.drop(columns="score"), "no column 'score'"),
        (lambda t: t.assign(score=["n.d.", *t["score"][1:]]), "'n.d.' in data row 1"),
        (lambda t: t.assign(year=t["year"].mask(t["id"] == "P0-0")), "empty in every row"),
        (lambda t: pd.concat([t, t.head(1).assign(score=1)]), "differ in 'score'"),
    ],
)
def test_prediction_names_what_is_wrong_with_a_history(forecast, spoil, message):
    with pytest.raises(FlameError, match=message):
        forecast.model.predict(spoil(visits(5)))


def test_a_new_cohort_is_labelled_as_the_study_was(forecast, tmp_path):
    table = visits(120, seed=2)
    found = evaluate_file(forecast.folder / "model", *save(tmp_path, table), tmp_path / "e.json")
    outcomes = table.groupby("id", sort=False).apply(outcome)
    assert outcomes.value_counts().to_dict().items() < found["conversion"].items()
    known = outcomes.isin(["stable", "converted"]).to_numpy()
    auc = roc_auc_score(
        outcomes[known] == "converted", forecast.model.predict_proba(table)[known, 1]
    )
    assert found["models"]["fused"]["roc_auc"] == pytest.approx(auc, abs=0.002)


def test_a_sequence_model_reads_as_many_visits_as_it_needs(tmp_path):
    settings = {**FORECAST, **SMALL, "network.model": "kelm-lstm-transformer", "trees.mode": "none"}
    run = study_on(tmp_path, visits(80), **settings, network__kelm_features=32)
    schema = run.model.manifest.inputs
    assert visits(80).query("year <= 2").groupby("id").size().max() <= schema.visit_shape[0] <= 6
    assert 1.4 < schema.history.span < 2
    table = visits(6, seed=1)
    together = run.model.predict_proba(table)
    alone = [run.model.predict_proba(rows[::-1])[0] for _, rows in table.groupby("id")]
    np.testing.assert_allclose(alone, together, atol=1e-5)
    history = schema.history.model_copy(update={"n_visits": 50})
    padded = run.model.with_manifest(inputs=schema.model_copy(update={"history": history}))
    np.testing.assert_allclose(padded.predict_proba(table), together, atol=1e-5)


def test_a_sequence_model_trains_where_a_site_has_no_validation_rows(tmp_path):
    settings = {**FORECAST, **SMALL, "network.model": "lstm", "trees.mode": "none"}
    run = study_on(tmp_path, visits(60), **settings, split__validation=0)
    assert run.metrics["network"]["rounds"] == 3


def test_a_cohort_with_no_converters(tmp_path):
    tables = [visits(30, seed).assign(stage="MCI") for seed in range(3)]
    message = r"No patient counts as converted after 3 years.* \d+ whose follow-up ends too early"
    with pytest.raises(FlameError, match=message):
        study_on(tmp_path / "simulated", tables[0], **FORECAST)
    with pytest.raises(FlameError, match=message):
        deploy(tmp_path / "run", make_sites(tmp_path, tables), **FORECAST)
    with pytest.raises(FlameError, match=r"no patient with a label.*30 at another"):
        study_on(tmp_path / "nobody", tables[0].assign(stage="CN"), **FORECAST)


def test_pooled_trees_keep_apart_hospitals_that_use_the_same_ids(tmp_path):
    tables = [visits(50, seed).assign(id=lambda t: t["id"].str[3:]) for seed in range(2)]
    run = study_on(tmp_path, *tables, **HISTORY, **SMALL | {"trees.mode": "central"})
    assert sum(map(sum, run.metrics["rows"].values())) == 100
    assert run.metrics["conversion"] is None


def test_histories_under_epsilon_release_no_exact_count(tmp_path):
    settings = {**FORECAST, "sites": 1, "privacy.epsilon": 50, "privacy.seeded_noise": True}
    run = study_on(tmp_path, visits(300), **settings)
    assert run.metrics["conversion"] == {"years": 3, "landmark": 2}
    assert {*trend_names("score"), "smoker"} < set(run.metrics["features"])
    assert not set(trend_names("smoker")) & set(run.metrics["features"])
    assert len(run.model.predict(visits(7))) == 7


@pytest.mark.parametrize("column", ["score", "year"])
def test_a_forbidden_column_gives_no_trend_and_no_time(tmp_path, column):
    sites = make_sites(tmp_path, [visits(40, n) for n in range(3)], forbidden_columns=[column])
    settings = {key: value for key, value in (FORECAST | LINEAR).items() if key != "sites"}
    if column == "year":
        with pytest.raises(FlameError, match="does not allow the column 'year'"):
            deploy(tmp_path / "run", sites, **settings)
    else:
        assert "score" not in json.dumps(deploy(tmp_path / "run", sites, **settings)["features"])


def test_the_adnimerge_study_reads_an_export_with_its_quirks(tmp_path):
    table, outcomes = adnimerge()
    settings = {"data": save(tmp_path, pd.concat([table, table.head(3)])), **LINEAR}
    settings["privacy.cell_noise"] = 0
    run = simulate_locally(tmp_path, settings, ROOT / "configs" / "adnimerge.yaml")
    assert run.metrics["conversion"] == {"years": 3, "landmark": 0, **outcomes.value_counts()}
    assert run.metrics["test"]["models"]["fused"]["roc_auc"] > 0.85

    split = pd.read_csv(run.folder / "split.csv")
    trained = table.iloc[split["row"][split["part"] == "train"] - 1].query("VISCODE == 'bl'")
    features = {feature.name: feature for feature in run.model.manifest.inputs.features}
    assert features["DX_bl"].levels == ("EMCI", "LMCI")
    forgetting = features["RAVLT_forgetting"]
    assert forgetting.limits[0] < 0  # no code for a gap here
    held = trained["RAVLT_forgetting"].clip(*forgetting.limits)
    assert forgetting.mean == pytest.approx(held.mean())
    for name in ("MMSE", "ICV", "ABETA", "PTAU"):
        values = pd.to_numeric(trained[name].astype(str).str.lstrip("<>"), errors="coerce")
        held = values[values >= 0].clip(*features[name].limits)
        assert features[name].mean == pytest.approx(held.mean())


@pytest.mark.skipif(not PAQUID.exists(), reason="needs paquid.csv")
def test_the_paquid_study_uses_neither_leak(tmp_path):
    run = simulate_locally(tmp_path, {"data": PAQUID, **LINEAR}, ROOT / "configs" / "paquid.yaml")
    people = pd.read_csv(PAQUID).groupby("ID").first()
    years = people["agedem"] - people["age"] - 3
    counts = run.metrics["conversion"]
    assert counts["converted"] == (years.between(0, 10, "right") & people["dem"].eq(1)).sum()
    assert counts["censored"] == (years.lt(10) & people["dem"].eq(0)).sum()
    assert not [name for name in run.metrics["features"] if "dem" in name]
