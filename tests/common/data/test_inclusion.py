import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.columns import Kind
from flame_common.data.inclusion import IdentifyingRuleError, meets
from flame_common.data.mapping import SiteMapping
from flame_common.errors import FlameError
from flame_common.study.file import load_study
from flame_common.study.rules import parse_rule
from flame_common.tables import clean_frame
from support.tables import patients, save


def settings_of(*include, **others):
    return load_study(None, {"target": "stage", "include": include, **others}).cohort


def cohort_of(table, *include, **others):
    return Cohort.of("t.csv", settings_of(*include, **others), clean_frame(table).frame)


@pytest.mark.parametrize(
    ("rule", "cells", "expected"),
    [
        ("x >= 65", [64.9, 65, None], [0, 1, 0]),
        ("x < 65 or missing", [64.9, 65, None], [1, 0, 1]),
        ("x != 1", [1, 2, None], [0, 1, 0]),
        ("x in (1, 2.0)", [1, 2, 3], [1, 1, 0]),
        ("x = mci", ["MCI", "AD", None], [1, 0, 0]),
        ("x not in (AD, 3)", ["MCI", "ad", "3", None], [1, 0, 0, 0]),
        ("x = 30", ["<30", "30", ">30"], [0, 1, 0]),
        ("x = 042", ["042", "0042", "V42"], [1, 0, 0]),
        ("x is missing", ["a", None], [0, 1]),
        ("x is not missing", [0, None], [1, 0]),
        ("x = 12345678901234567891", ["12345678901234567891", "12345678901234567892"], [1, 0]),
    ],
)
def test_cells(rule, cells, expected):
    assert meets(parse_rule(rule), pd.Series(cells)).tolist() == expected


def test_rules_apply_in_turn_to_each_row_and_before_the_label():
    table = patients(200)
    table = pd.concat([table, table.assign(age=table["age"] + 5)], ignore_index=True)
    table.loc[::9, "stage"] = None
    cohort = cohort_of(table, "age >= 65", "smoker in (never, former)")
    old = table.query("age >= 65")
    eligible = old.query("smoker != 'current'")
    assert list(cohort.table.index) == list(eligible.dropna(subset="stage").index)
    assert list(cohort.screening.excluded) == [len(table) - len(old), len(old) - len(eligible)]
    assert cohort.unlabelled == eligible["stage"].isna().sum()


def test_rules_are_in_the_names_codes_and_units_of_the_study(tmp_path):
    table = pd.DataFrame({"Krea": [3, 4, 3, 3, 99], "G": list("wwmww"), "stage": list("aaabb")})
    (tmp_path / "mapping.yaml").write_text(
        "columns: {Krea: {name: creatinine, factor: 0.1, missing: [99]}, "
        "G: {name: sex, values: {w: F}}}"
    )
    settings = settings_of("creatinine <= 0.3", "sex = F")
    cohort = Cohort.read(*save(tmp_path, table), settings, SiteMapping.read(tmp_path))
    assert list(cohort.table.index) == [0, 3]
    assert "'creatinine <= 0.3' excludes 2 rows (1 with no value)" in cohort.summary()


def test_mistakes_are_named():
    table = patients(60)
    assert "no row has 'curent'" in cohort_of(table, "smoker != curent").summary()
    with pytest.raises(FlameError, match=r"no column 'agee'.*Did you mean 'age'"):
        cohort_of(table, "agee > 1")
    with pytest.raises(FlameError, match=r"No labelled row.*'age > 200' excludes 60 rows"):
        cohort_of(table, "age > 200")
    with pytest.raises(FlameError, match=r"compares numbers.*'<30'"):
        cohort_of(table.assign(band=["<30", ">30"] * 30), "band >= 30")


def test_under_epsilon_a_word_among_numbers_costs_only_its_own_row():
    table = patients(60).astype({"age": object})
    table.loc[0, "age"] = "old"
    cohort = cohort_of(table, "age > 0", privacy={"epsilon": 1})
    assert list(cohort.table.index) == list(range(1, 60))


@pytest.mark.parametrize("rule", ["patient_id != 10001", "seen = 2020-01-02", "surname != Li"])
def test_no_rule_reads_what_names_a_patient(rule):
    days = pd.date_range("2020-01-01", periods=60).astype(str)
    with pytest.raises(IdentifyingRuleError):
        cohort_of(patients(60).assign(seen=days, surname=["Li", "Ng"] * 30), rule)


def test_an_identifier_stays_one_among_the_few_rows_that_are_left():
    table = patients(300).assign(ref=[f"q{'abcdefghij'[n % 10]}{n}" for n in range(300)])
    table["few"] = (np.arange(300) % 25 == 0) * 1
    assert cohort_of(table[table["few"] == 1]).kinds["ref"] is Kind.TEXT
    assert cohort_of(table, "few = 1").kinds["ref"] is Kind.FREE_TEXT


def test_a_history_is_judged_by_what_was_known_at_the_landmark():
    visits = [
        ("a", 0, 28, "MCI"), ("a", 1, None, "MCI"), ("a", 3, 10, "AD"),
        ("b", 0, 28, "MCI"), ("b", 1, 20, "MCI"), ("b", 3, 28, "MCI"),
        ("c", 0, 20, "CN"), ("c", 1, 27, "MCI"), ("c", 3, 27, "MCI"),
        ("d", 0, 29, "CN"), ("d", 3, 29, "MCI"),
        ("e", 0, 29, "MCI"),
    ]  # fmt: skip
    cohort = cohort_of(
        pd.DataFrame(visits, columns=["id", "year", "mmse", "stage"]),
        "mmse >= 24",
        "stage = MCI",
        id="id",
        visits={"time": "year", "unit": "years"},
        conversion={"years": 2, "landmark": 1, "to_stage": ["AD"]},
    )
    assert dict(zip(cohort.table["id"], cohort.labels, strict=True)) == {
        "a": "event",
        "c": "censored",
    }
    assert list(cohort.screening.excluded) == [1, 1]
    assert list(cohort.histories.outcomes) == [1, 1, 0, 0, 0, 0, 1]
