import datetime
import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from flame_common.errors import FlameError
from flame_common.tables import read_table
from flame_server.commands.predict import predict_file
from support.models import random_model

CSV = """id,age,sex,seen,site,DX
007,71.1,male,2020-01-31,Leeds,AD
008,,female,,,CN
009,80,,1950-12-01,York,None
"""
SEXES = {1: "male", 2: "female"}
WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **options: pyreadstat.write_sav(*given, compress=True, **options),
    "dta": pyreadstat.write_dta,
    "dta 12": lambda *given, **options: pyreadstat.write_dta(*given, version=12, **options),
    "xpt": pyreadstat.write_xport,
    "xpt 5": lambda *given: pyreadstat.write_xport(*given, file_format_version=5),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.data"


def cells(table, name="x"):
    return [None if pd.isna(cell) else cell for cell in table.frame[name]]


@pytest.mark.parametrize("form", WRITERS)
def test_the_same_as_the_csv_file(path, form):
    path.write_text(CSV)
    expected = read_table(path, as_text=["id"]).frame
    dates = [datetime.date(2020, 1, 31), None, datetime.date(1950, 12, 1)]
    frame = expected.assign(seen=dates, site=["Leeds  ", "", "York"])
    if form.startswith("xpt"):
        WRITERS[form](frame, path)
    else:
        WRITERS[form](frame.assign(sex=[1, 2, np.nan]), path, variable_value_labels={"sex": SEXES})
    assert_frame_equal(read_table(path, as_text=["id"]).frame, expected, check_exact=True)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert_frame_equal(read_table(path, as_text=["id"]).frame, expected, check_exact=True)


def test_what_spss_declares_missing_is_missing(path):
    pyreadstat.write_sav(
        pd.DataFrame({"x": [1, 9, 2], "score": [25, 997, -1], "text": ["a", "zz", "b"]}),
        path,
        variable_value_labels={"x": SEXES | {9: "refused"}, "score": {997: "not done"}},
        missing_ranges={"x": [9], "score": [{"lo": 990, "hi": 999}, -1], "text": ["zz"]},
    )
    table = read_table(path)
    assert cells(table) == ["male", None, "female"]
    assert cells(table, "score") == [25, None, None]
    assert cells(table, "text") == ["a", None, "b"]
    assert table.notes == ()


def test_tagged_missing_values_in_stata_and_in_its_csv(path):
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1, "a", 2]}),
        path,
        missing_user_values={"x": ["a"]},
        variable_value_labels={"x": SEXES | {"a": "refused"}},
    )
    assert cells(read_table(path)) == ["male", None, "female"]
    path.write_text("x,y\n1,.\n.a,2\n")
    assert cells(read_table(path)) == [1, None]


def test_a_scale_with_some_labels_stays_numbers(path):
    labels = {"x": {0: "no pain", 10: "worst", 99: "unknown"}}
    pyreadstat.write_sav(pd.DataFrame({"x": [0, 4, 99]}), path, variable_value_labels=labels)
    table = read_table(path)
    assert cells(table) == [0, 4, 99]
    assert table.notes == ("'x': read by its codes, as only some have labels (99 is 'unknown')",)
    assert cells(read_table(path, as_text=["x"])) == ["no pain", "4", "unknown"]
    for code in ("99", "99.0", "Unknown"):
        assert cells(read_table(path, missing=[code])) == [0, 4, None]


def test_a_column_that_a_model_took_as_numbers_keeps_its_codes(path):
    pyreadstat.write_sav(pd.DataFrame({"x": [1]}), path, variable_value_labels={"x": SEXES})
    assert cells(read_table(path)) == ["male"]
    assert cells(read_table(path, as_codes=["X"])) == [1]


def test_single_precision_is_the_number_that_was_typed(path):
    pd.DataFrame({"x": np.float32([71.1, np.nan])}).to_stata(path, write_index=False)
    assert cells(read_table(path)) == [71.1, None]


@pytest.mark.parametrize(
    ("form", "shown", "stored", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 366, "1961-01-01"),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 90_000_000, "1960-01-02 01:00:00"),
        ("sav", "MOYR8", 86_400 * 18, "1582-11-01"),
        ("xpt", "MONYY7", 366, "1961-01-01"),
    ],
)
def test_dates_in_any_display_format(path, form, shown, stored, expected):
    WRITERS[form](pd.DataFrame({"x": [float(stored)]}), path, variable_format={"x": shown})
    assert cells(read_table(path)) == [expected]


@pytest.mark.parametrize("form", ["sav", "zsav", "dta"])
def test_a_file_that_was_cut_short(path, form):
    WRITERS[form](pd.DataFrame({"x": np.arange(900) / 7}), path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(FlameError, match=r"table\.data is a damaged or incomplete S"):
        read_table(path)


def test_a_sas_data_set_is_told_by_its_first_bytes(path):
    path.write_bytes(bytes(12) + bytes.fromhex("c2ea8160b31411cf"))
    with pytest.raises(FlameError, match="incomplete SAS file"):
        read_table(path)


def test_predict_reads_codes_or_labels_as_the_model_took_them(tmp_path, path):
    random_model().save(tmp_path / "model")
    frame = pd.DataFrame({"patient": ["a"], "age": 1.3, "smoker": "now", "stroke": 1, "score": 2})
    frame.to_csv(path, index=False)
    predict_file(tmp_path, path, tmp_path / "plain.csv", None)
    labels = {"smoker": {3: "now"}, "stroke": {0: "no", 1: "yes"}}
    pyreadstat.write_dta(frame.assign(smoker=3), path, variable_value_labels=labels)
    predict_file(tmp_path, path, tmp_path / "labelled.csv", None)
    assert (tmp_path / "labelled.csv").read_text() == (tmp_path / "plain.csv").read_text()
