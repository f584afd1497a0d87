"""Tables past the limits, and files that are damaged."""

import contextlib
import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flame_common.errors import FlameError
from flame_common.tables import limits, read_table

FRAME = pd.DataFrame({"a": [1.5, None, 3, 4], "b": ["x", "y", "z", "é"], "c": [1, 2, 3, 4]})
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "gzip": lambda path: FRAME.to_csv(
        path, index=False, compression={"method": "gzip", "mtime": 0}
    ),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": FRAME.to_parquet,
    "sav": lambda path: pyreadstat.write_sav(FRAME, path, variable_value_labels={"c": {1: "one"}}),
    "dta": lambda path: pyreadstat.write_dta(FRAME, path, variable_value_labels={"c": {1: "one"}}),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, path),
}
FUZZ = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("limits") / "table.xlsx"


@pytest.fixture(scope="module")
def saved(path):
    files = {}
    for form, write in WRITERS.items():
        write(path)
        files[form] = path.read_bytes()
    return files


@pytest.mark.parametrize("form", WRITERS)
def test_the_files_are_sound(path, saved, form):
    path.write_bytes(saved[form])
    assert read_table(path).frame.shape == (4, 3)


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_ROWS", 3, "rows, and the limit is 3"),
        ("MAX_COLUMNS", 2, "3 columns, and the limit is 2"),
        ("MAX_CELLS", 11, "cells, and the limit is 11"),
        ("MAX_BYTES", 20, "more than the limit of .* GB"),
    ],
)
def test_every_format_has_every_limit(path, saved, monkeypatch, form, limit, value, message):
    path.write_bytes(saved[form])
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(FlameError, match=message):
        read_table(path)


def test_the_limits_themselves(path):
    path.write_bytes(b"a\n" + b"1\n" * (limits.MAX_ROWS + 1))
    with pytest.raises(FlameError, match="20,000,001 rows"):
        read_table(path)
    path.write_bytes(b"a," * 5_000_000)
    with pytest.raises(FlameError, match="the limit is 50,000"):
        read_table(path)
    with path.open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(FlameError, match="limit of 4 GB"):
        read_table(path)


def test_a_small_file_may_not_unpack_without_end(path, monkeypatch):
    monkeypatch.setattr(limits, "ANY_PACKING_BYTES", 10**6)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", bytes(2 * 10**6))
    for packed in (gzip.compress(bytes(10**6)) * 100_000, archive.getvalue()):
        path.write_bytes(packed[: 10**5])
        with pytest.raises(FlameError, match="200 times its size"):
            read_table(path)


@pytest.mark.parametrize("corner", ["XFD1048576", "CA1048576", "XFD5000"])
def test_a_stray_cell_in_the_far_corner_of_a_sheet(path, corner):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active[corner] = "x"
    other = book.create_sheet("table")
    other["A1"], other["A2"], other[corner].number_format = "age", 47, "0.0"
    book.save(path)
    with pytest.raises(FlameError, match=r"reaches column .* stray cell"):
        read_table(path)
    assert list(read_table(path, sheet="table").frame["age"]) == [47]


def test_a_workbook_may_not_repeat_a_text_without_end(path, monkeypatch):
    monkeypatch.setattr(limits, "ANY_PACKING_BYTES", 10**6)
    pd.DataFrame({"a": ["x" * 30_000] * 200}).to_excel(path, index=False)
    with pytest.raises(FlameError, match="200 times its size"):
        read_table(path)


LONG = pa.array(["x" * 10_000] * 500)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (LONG, {}),
        (LONG.dictionary_encode(), {}),
        (LONG.cast(pa.large_string()), {}),
        (LONG.cast(pa.binary(10_000)), {}),
        (pa.ListArray.from_arrays([0, 500], LONG), {}),
        (pa.StructArray.from_arrays([LONG], ["text"]), {}),
        (LONG, {"use_dictionary": False}),
        (LONG, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.repeat(1.5, 3_000_000), {}),
    ],
)
def test_parquet_may_not_repeat_a_value_without_end(path, monkeypatch, column, options):
    pq.write_table(pa.table({"a": column}), path, compression="zstd", **options)
    assert len(read_table(path).frame) == len(column)
    monkeypatch.setattr(limits, "ANY_PACKING_BYTES", 10**6)
    with pytest.raises(FlameError, match="200 times its size"):
        read_table(path)


def read_or_refuse(path, content, **options):
    path.write_bytes(content)
    with contextlib.suppress(FlameError):
        frame = read_table(path, **options).frame
        assert len(frame)
        assert set(map(str, frame.dtypes)) <= {"float64", "str"}


PIECES = [
    *',;\t|"\n\r #.<%-\0é１',
    "\n",
    "\n",
    "a",
    "b",
    "1",
    "0,5",
    "1.234",
    "NA",
    "Total",
    "sep=",
]
OPTIONS = [{}, {"names": ["a", "b"]}, {"expect": ["a"], "as_text": ["b"], "missing": ["1"]}]


@FUZZ
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from(OPTIONS))
def test_any_text_is_read_or_refused(path, text, options):
    read_or_refuse(path, text.encode(), **options)


@pytest.mark.parametrize(("place", "byte"), [(212, 127), (307, 131)])
def test_damage_to_an_spss_file_does_not_end_the_process(path, saved, place, byte):
    data = bytearray(saved["sav"])
    data[place] = byte
    path.write_bytes(data)
    with pytest.raises(FlameError, match="SPSS"):
        read_table(path)


# SPSS files are left to the test above, since each costs a process.
@FUZZ
@given(
    st.sampled_from(sorted(WRITERS.keys() - {"sav"})), st.integers(0, 999), st.binary(max_size=2)
)
def test_any_damaged_file_is_read_or_refused(path, saved, form, place, damage):
    data = saved[form]
    at = len(data) * place // 1000
    read_or_refuse(path, data[:at] + damage + data[at + len(damage) :] if damage else data[:at])
