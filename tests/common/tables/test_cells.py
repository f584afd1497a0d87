import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from flame_common.errors import FlameError
from flame_common.tables import clean_frame, column_key, find_column, to_numbers, value_key


def cleaned(cells, dtype=None, **options):
    column = clean_frame(pd.DataFrame({"x": pd.Series(cells, dtype=dtype)}), **options).frame["x"]
    assert column.dtype in ("float64", "str")
    return [None if pd.isna(cell) else cell for cell in column]


def test_column_names_match_despite_case_spacing_and_unicode_form():
    assert column_key(" Intra  cranial\nVOLUME（ml）") == "intra cranial volume(ml)"
    assert find_column(["RID", "Größe"], "GRÖSSE") == "Größe"
    assert find_column(["RID"], "PTID") is None


def test_single_letters_keep_their_case_where_it_matters():
    assert [find_column(["b", "B", "Y"], name) for name in "Bby"] == ["B", "b", "Y"]


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("1", ["1", "1.0", 1.0, "1,0", " +1 ", "1e0", "１", np.float64(1)]),
        ("0", ["-0.0", 0]),
        ("100", ["100", "1E2", 100.0]),
        ("-0.5", ["−.50", -0.5]),
        ("true", [True, "TRUE", "true"]),
        ("m", ["M", "m"]),
        ("1,000", ["1,000"]),
        ("1234567890" * 3 + "1", ["1234567890" * 3 + "1"]),
    ],
)
def test_value_keys(key, values):
    assert {value_key(value) for value in values} == {key}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " ", "NA", "?", ".", "#DIV/0!", "-inf"], [1, *[None] * 6]),
        ([">1700", "< 8", "≤2", "950.5"], [1700, 8, 2, 950.5]),
        ([">30", "<30"], [">30", "<30"]),
        (["None", ">8", "?"], ["None", ">8", None]),
        (["12%", "−3.5 %"], [12, -3.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1\u202f234,5", "1'000"], [1234.5, 1000]),
        (["1", " about 2 "], ["1", "about 2"]),
        (["10²", "５"], ["10²", "５"]),
        (["0x10", "1"], ["0x10", "1"]),
        ([1, "2", None, 2.5, Decimal("0.1")], [1, 2, None, 2.5, 0.1]),
        ([True, None, False], ["True", None, "False"]),
        ([datetime.date(2020, 1, 2), pd.NaT], ["2020-01-02", None]),
        ([None, None], [None, None]),
    ],
)
def test_cells(cells, expected):
    assert cleaned(cells, object) == expected


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        ([1, None], "Int64", [1, None]),
        ([0.1, np.inf], "float32", [0.1, None]),
        ([True, None], "boolean", ["True", None]),
        ([" a", None], "category", ["a", None]),
        ([1.5, None], "category", [1.5, None]),
        ([1.5, np.nan], "Sparse[float]", [1.5, None]),
        (["2020-01-02", None], "datetime64[ns]", ["2020-01-02", None]),
        (["2020-01-02 03:04"], "datetime64[s]", ["2020-01-02 03:04:00"]),
        ([], "str", []),
    ],
)
def test_dtypes(cells, dtype, expected):
    assert cleaned(cells, dtype) == expected


def test_missing_codes_match_by_value_and_by_word():
    missing = ["-4", "Unknown"]
    assert cleaned([-4.0, -4.5], missing=missing) == [None, -4.5]
    assert cleaned(["-4,0", "unknown", "2"], missing=missing) == [None, None, 2]
    assert cleaned(["-4.0", "CN"], missing=missing) == [None, "CN"]


def test_as_text_keeps_codes():
    assert cleaned(["007", "None", "NA"], as_text=["X"]) == ["007", "None", None]
    assert cleaned([7.0, 7.5, np.nan], as_text=["x", "absent"]) == ["7", "7.5", None]
    assert cleaned([2**63 - 1], as_text=["x"]) == [str(2**63 - 1)]


def test_an_unsettled_comma_is_refused():
    with pytest.raises(FlameError, match="column 'x', '1,234'"):
        cleaned(["1,234", "987"])


def test_the_callers_frame_is_untouched_and_every_row_stays():
    frame = pd.DataFrame({" a": [-4.0, np.nan, 1], 0: ["x ", None, "Total"]}, index=[9, 3, 3])
    before = frame.copy()
    result = clean_frame(frame, missing=["-4"]).frame
    assert_frame_equal(frame, before)
    assert_frame_equal(result, pd.DataFrame({"a": [np.nan, np.nan, 1], "0": ["x", None, "Total"]}))


def test_to_numbers():
    column = pd.Series([">1700", "x", None, "2.5", "inf"], dtype="str")
    assert_array_equal(to_numbers(column), [1700, np.nan, np.nan, 2.5, np.nan])
    assert_array_equal(to_numbers(pd.Series([None], dtype="str")), [np.nan])
    assert_array_equal(to_numbers(pd.Series([1.5, np.nan])), [1.5, np.nan])


CELLS = st.one_of(
    st.none(), st.floats(), st.booleans(), st.text("0123456789.-<e% aNA?\u00a0", max_size=5)
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4))
def test_cleaning_twice_changes_nothing(rows):
    options = {"missing": ["-4", "a"], "as_text": ["id"]}
    once = clean_frame(pd.DataFrame(rows, columns=["id", "x"]), **options).frame
    assert_frame_equal(clean_frame(once, **options).frame, once, check_exact=True)
