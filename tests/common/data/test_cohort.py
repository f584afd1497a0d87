import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_common.data.cohort import Cohort
from flame_common.data.columns import Kind, judge_column, judge_name, natural_order
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.tables import clean_frame
from support.tables import patients, save

RNG = np.random.default_rng(0)
ONE_SPLIT = {"test": 0.2}


def cohort_of(table, **settings):
    return Cohort("t.csv", CohortSettings(target="stage", **settings), clean_frame(table).frame)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("PatientID", RNG.permutation(10**6)[:200], Kind.IDENTIFIER),
        ("patient_nbr", np.repeat(np.arange(50) * 991, 4), Kind.IDENTIFIER),
        ("Unnamed: 0", np.arange(8), Kind.IDENTIFIER),
        ("Lfd", RNG.permutation(200) + 700, Kind.IDENTIFIER),
        ("sample no", [f"S-{n}" for n in range(200)], Kind.IDENTIFIER),
        ("admission_type_id", RNG.integers(1, 9, 200), Kind.NUMBER),
        ("case", RNG.integers(0, 2, 200), Kind.NUMBER),
        ("PT", RNG.integers(10, 40, 200), Kind.NUMBER),
        ("Hippocampus", np.sort(RNG.permutation(10**5)[:200]), Kind.NUMBER),
        ("index", RNG.random(200), Kind.NUMBER),
        ("seen", [f"2020-01-{1 + n % 28:02}" for n in range(200)], Kind.DATE),
        ("seen", ["3 Mar 2021", "14 Apr 2021"] * 100, Kind.DATE),
        ("EXAMDATE", RNG.integers(43_000, 44_000, 200), Kind.DATE),
        ("Date of birth", RNG.integers(14_000, 20_000, 200), Kind.DATE),
        ("visit_dt", RNG.integers(20200101, 20200131, 200), Kind.DATE),
        ("age at index date", RNG.integers(50, 90, 200), Kind.NUMBER),
        ("cost to date", RNG.integers(43_000, 44_000, 200), Kind.NUMBER),
        ("exudate", RNG.integers(43_000, 44_000, 200), Kind.NUMBER),
        ("age", ["[0-10)", "[10-20)"] * 100, Kind.TEXT),
        ("age", ["18 to 24", "25 to 34"] * 100, Kind.TEXT),
        ("diagnosis", [*map(str, range(20)), "V1", "V2", "E3", "E4"] * 5, Kind.CODES),
        ("ldl", [*map(str, range(100)), "haemolysed"], Kind.STRAY_TEXT),
        ("blank", [None] * 5, Kind.EMPTY),
    ],
)
def test_columns_are_judged_by_name_and_content(name, values, kind):
    assert judge_column(name, clean_frame(pd.DataFrame({name: values})).frame[name]) is kind


@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_patients_visits_stay_on_one_side(seed, visits):
    table = patients(300, seed).assign(patient_id=np.arange(300) // visits)
    parts = pd.Series(cohort_of(table, seed=seed, split=ONE_SPLIT).parts)
    assert parts.groupby(table["patient_id"]).nunique().eq(1).all()
    assert (parts == Part.TEST).mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("settings", [{}, {"id": "patient_id"}, {"privacy": {"epsilon": 1}}])
def test_scattered_visits_under_untidy_ids_stay_on_one_side(settings):
    patient = RNG.integers(0, 100, 400)
    ids = [f"P{n}" if row % 2 else f" p{n}" for row, n in enumerate(patient)]
    table = patients().assign(patient_id=ids)
    parts = pd.Series(cohort_of(table, split=ONE_SPLIT, **settings).parts)
    assert parts.groupby(patient).nunique().eq(1).all() and parts.nunique() == 3


def test_a_word_in_a_row_with_no_label_spoils_no_column(tmp_path):
    table = patients(100).astype({"score": object})
    table.loc[0, ["score", "stage"]] = ["withdrew", None]
    cohort = Cohort.read(*save(tmp_path, table), CohortSettings(target="stage"))
    cohort.check()
    assert cohort.kinds["score"] is Kind.NUMBER and cohort.unlabelled == 1


def test_the_split_is_stratified_and_follows_the_seed():
    table = patients(1000)
    is_test = cohort_of(table, split=ONE_SPLIT).parts == Part.TEST
    difference = table["stage"][is_test].value_counts() - 0.2 * table["stage"].value_counts()
    assert difference.abs().max() < 1
    assert not np.array_equal(is_test, cohort_of(table, seed=1, split=ONE_SPLIT).parts == Part.TEST)


def test_a_predefined_split_is_kept_and_checked():
    table = patients(100).assign(held=["TEST", "train"] * 50)
    parts = cohort_of(table, split={"column": "held"}).parts
    assert np.array_equal(parts == Part.TEST, table["held"] == "TEST")
    with pytest.raises(FlameError, match="both sides"):
        cohort_of(table.assign(patient_id=np.arange(100) // 2), split={"column": "held"}).check()
    with pytest.raises(FlameError, match="data row 1"):
        cohort_of(table.assign(held="later"), split={"column": "held"}).check()


def test_labels_match_whatever_their_spelling(tmp_path):
    (path,) = save(
        tmp_path, pd.DataFrame({"x": range(6), "stage": ["1", "1.0", "1", "ad", "AD ", ""]})
    )
    cohort = Cohort.read(path, CohortSettings(target="Stage"))
    assert cohort.labels.nunique() == 2
    assert cohort.unlabelled == 1
    assert natural_order(["10", "b", "2", "A", "2.0"]) == ["2", "10", "A", "b"]


def test_a_label_outside_the_studys_classes_is_named():
    with pytest.raises(FlameError, match="holds 'AD'"):
        cohort_of(patients(), classes=["CN", "MCI"]).check()
    merged = cohort_of(patients(), classes={"well": "CN", "ill": ["MCI", "AD"]})
    assert np.array_equal(merged.labels == "well", patients()["stage"] == "CN")


def test_rows_are_grouped_by_patient_whichever_id_is_named():
    rows = np.arange(120)
    table = patients(120).assign(patient_id=rows // 2, visit=rows, chart=rows % 40)
    assert np.array_equal(cohort_of(table, id="visit").patients, rows // 2)
    table = table.drop(columns="patient_id").assign(subject=rows // 10)
    assert np.array_equal(cohort_of(table, id="chart").patients, rows % 40)


@pytest.mark.parametrize(
    "header",
    [
        *("Name", "FULLNAME", "lname", "Patient's name", "patientlastname", "pt_full_name"),
        *("firstlastname", "fullpatientname", "Family's name"),
        *("mother_name", "MothersMaidenName", "emergency_contact_last_name", "Next of kin name"),
        *("name_first", "Name of doctor", "Surname 2", "Nachname", "Prénom", "Apellidos"),
    ],
)
def test_peoples_names_are_no_category_however_many_share_them(header):
    names = pd.Series(["Alpha", "Beta"] * 50, dtype="str")
    assert judge_column(header, names) is judge_name(header) is Kind.FREE_TEXT


@pytest.mark.parametrize("header", ["drug_name", "clinic name", "first_drug_name", "Name of test"])
def test_the_names_of_things_are_categories(header):
    assert judge_column(header, pd.Series(["Alpha", "Beta"] * 50, dtype="str")) is Kind.TEXT


def test_a_value_too_large_to_add_up_is_named():
    table = patients()
    table.loc[6, "volume"] = -9.99e37
    with pytest.raises(FlameError, match=r"'volume' in t.csv has -9.99e\+37 in data row 7"):
        cohort_of(table).check()
    cohort_of(table, ignore=["volume"]).check()
