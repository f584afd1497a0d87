from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flame_common.errors import FlameError
from flame_common.study.file import dump_settings, load_study, parse_override
from flame_common.study.rules import parse_rule


def study_with(text, **others):
    return load_study(None, dict([parse_override(f"include={text}")]) | others)


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("age>=65", ("age", ">=", ("65",), False)),
        ("Age (years) ≤ 80.5", ("Age (years)", "<=", ("80.5",), False)),
        ("days in hospital > -1", ("days in hospital", ">", ("-1",), False)),
        ("DX == early MCI", ("DX", "in", ("early MCI",), False)),
        ("DX != AD or missing", ("DX", "not in", ("AD",), True)),
        ("DX NOT IN (AD, 'a, b')", ("DX", "not in", ("AD", "a, b"), False)),
        ("'BMI > 30' = '>8'", ("BMI > 30", "in", (">8",), False)),
        ("MMSE is missing", ("MMSE", "in", (), True)),
        ("MMSE is not missing", ("MMSE", "not in", (), False)),
    ],
)
def test_forms(text, parsed):
    rule = parse_rule(text)
    assert (rule.column, rule.operator, rule.values, rule.admits_missing) == parsed


@pytest.mark.parametrize(
    "text",
    [
        "[age]",
        "[age => 65]",
        "[age >= 65 years]",
        "[age >= 18,5]",
        "[60 < age < 80]",
        "[DX != MCI or AD]",
        "[DX != (MCI, AD)]",
        "[DX != “AD”]",
        "[DX in (MCI, AD]",
        "[DX in (MCI) or sex in (F)]",
        "[DX = MCI and age > 65]",
        "[day >= 2020-01-31]",
        "[print(1)]",
        "DX = MCI, age > 65",
    ],
)
def test_what_could_be_misread_is_refused_by_its_key(text):
    with pytest.raises(FlameError, match="'include'"):
        study_with(text)


def test_a_list_of_values_survives_yaml_both_ways(tmp_path):
    study = study_with("[age >= 65, DX in (MCI, early AD,CN), sex = F]")
    assert study.include == ("age >= 65", "DX in (MCI, early AD, CN)", "sex = F")
    (tmp_path / "study.yaml").write_text(dump_settings(study))
    assert load_study(tmp_path / "study.yaml").cohort.include == study.include


def test_no_rule_may_read_the_time_of_the_event():
    conversion = {"years": 2, "event_time": "onset", "to_stage": ["1"]}
    with pytest.raises(FlameError, match="by their future"):
        study_with("onset > 3", target="dem", id="id", visits={"time": "t"}, conversion=conversion)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"a1 ,()'\"<>=!\n", " in ", " is missing", " or missing"])))
def test_any_text_is_refused_or_parses_the_same_again(pieces):
    rule = None
    with suppress(ValueError):
        rule = parse_rule("".join(pieces))
    assert rule is None or parse_rule(rule.text) == rule
