import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.isolation import check_isolation
from flame_common.errors import FlameError
from flame_common.study import CohortSettings, Study
from flame_server.commands.predict import predict_file
from flame_server.simulation.staging import stage
from support.awkward import WRITERS, as_csv, cohort_table, with_patient
from support.local import study_on
from support.tables import STAGES

TABLE = cohort_table(60).drop(columns=["band", "pain"])
THOUSANDS = with_patient(TABLE, {"density": "987,5"}, 60)
FAULTS = {
    "decimal": (THOUSANDS, "commas", "'1.\\d+'.*Set `decimal`", {"decimal": "comma"}),
    "labels": (
        with_patient(TABLE, {"smoker": 7}, 0),
        "Stata",
        "'smoker'.*`categorical`",
        {"categorical": ["smoker"]},
    ),
    "codes": (
        TABLE.assign(icd=["250.1", "428", "V57"] * 20),
        "commas",
        "'icd'.*`categorical`",
        {"categorical": ["icd"]},
    ),
}


def check(path, **settings):
    settings = CohortSettings(target="stage", privacy={"epsilon": 1}, **settings)
    check_isolation(Cohort.read(path, settings), path)


@pytest.mark.parametrize("form", [form for form in WRITERS if form != "SPSS"])
def test_a_plain_table_passes(tmp_path, form):
    WRITERS[form](TABLE.assign(town=["Ant", "Inf"] * 30), tmp_path / "t")
    check(tmp_path / "t")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_simulation_stops_until_the_key_is_set(tmp_path, fault):
    table, form, message, remedy = FAULTS[fault]
    WRITERS[form](table, path := tmp_path / "t")
    given = {"target": "stage", "data": [path], "privacy": {"epsilon": 1}, "sites": 1}
    with pytest.raises(FlameError, match=message):
        stage(Study(**given), tmp_path)
    stage(Study(**given, **remedy), tmp_path)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (as_csv(TABLE), {"encoding": "windows-1250"}, "'town'.*Set `encoding`"),
        (as_csv(TABLE) + b"Total,1,2,3,,,,,60\n", {}, "61 rows.*not 60.*totals"),
        (
            as_csv(TABLE.rename(columns={"patient_id": "nr", "sex": "subject"})),
            {"id": "nr"},
            "'subject'.*Rename 'nr'",
        ),
        (
            as_csv(pd.concat([TABLE, TABLE]).rename(columns={"patient_id": "case"})),
            {},
            "--id 'case'",
        ),
    ],
    ids=["encoding", "footer", "another key", "no key"],
)
def test_what_only_other_rows_could_show_is_named(tmp_path, data, settings, message):
    (tmp_path / "t").write_bytes(data)
    with pytest.raises(FlameError, match=message):
        check(tmp_path / "t", **settings)


def test_a_model_reads_a_table_as_its_study_did(tmp_path):
    settings = {"privacy__epsilon": 30, "classes": STAGES, "sites": 1, "trees__mode": "none"}
    model = study_on(tmp_path, cohort_table(300)[list(TABLE)], **settings).model
    expected = model.predict_proba(TABLE.astype({"density": float}))
    np.testing.assert_allclose(model.predict_proba(THOUSANDS)[:60], expected, atol=1e-6)
    (tmp_path / "new.csv").write_bytes(as_csv(THOUSANDS, ";"))
    predict_file(tmp_path / "run", tmp_path / "new.csv", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv").filter(like="p_")
    np.testing.assert_allclose(found[:60], expected, atol=1e-3)


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 1}])
def test_a_simulated_site_gets_the_numbers_that_were_read(tmp_path, privacy):
    table = TABLE.assign(density=[None, *TABLE["density"][1:].str.replace(".", ",")])
    (tmp_path / "t").write_bytes(as_csv(table, ";"))
    settings = {"decimal": "comma", "blank": {"density": "0"}, "privacy": privacy}
    staged = stage(Study(target="stage", data=[tmp_path / "t"], sites=1, **settings), tmp_path)
    found = Cohort.read(*staged.tables.values(), staged.study.cohort).table["density"]
    assert list(found) == [0, *TABLE["density"][1:].astype(float)]
