import datetime
import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flame_common.errors import FlameError
from flame_common.tables import read_table

SHARED = Path(__file__).parents[4] / "shared" / "data"
HEADER = "RID,Age,Site,DX\n"
ROWS = "1,71.5,Zürich,AD\n2,,Leeds,CN\n3,80,Leeds,None\n"
CLEAN = HEADER + ROWS
EXPECTED = pd.DataFrame(
    {
        "RID": [1.0, 2, 3],
        "Age": [71.5, np.nan, 80],
        "Site": ["Zürich", "Leeds", "Leeds"],
        "DX": ["AD", "CN", "None"],
    }
)
NAMES = list(EXPECTED.columns)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def rows_of(table):
    return [[None if pd.isna(cell) else cell for cell in row] for row in table.frame.to_numpy()]


SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("71.5", '"71,5"'),
    "titles": "Memory clinic, 2024\nExported:,today\n\n" + CLEAN,
    "padded title": "Memory clinic,,,\n,,,\n" + CLEAN,
    "group headings": "Patient,,Visit,Outcome\n" + CLEAN,
    "comments": "# one, two, three, four\n" + CLEAN.replace("\n2", "\n# a, b, c, d, e\n2"),
    "units": HEADER + "no.,years,,\n" + ROWS,
    "blank rows": CLEAN.replace("\n2", "\n\n,,,\n  \n2") + "\n\n",
    "total": CLEAN + "Total,151.5,,\n",
    "total in German": CLEAN + "Mittelwert,75.75,,\n",
    "rule under the header": HEADER + "----+-----+----\n" + ROWS,
    "aligned with spaces": " " + CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "guarded from Excel": CLEAN.replace("80,Leeds", '="80",="Leeds"'),
    "full-width digits": CLEAN.replace("71.5", "７１．５"),
    "database nulls": CLEAN.replace(",,", r",\N,"),
    "footnotes": CLEAN + "\n* estimated\nSource: the clinic, Leeds\n(3 rows)\n",
    "repeated header": CLEAN.replace("\n2", "\n" + HEADER + "2"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": HEADER + ROWS.replace("\n", ",\n"),
    "trailing separator on header": CLEAN.replace("DX", "DX,"),
    "padding": CLEAN.replace(",", " , ").replace("Leeds ", '"Leeds"'),
}


@pytest.mark.parametrize("expect", [(), ["dx"]])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(read, form, expect):
    assert_frame_equal(read(SAVED[form], expect=expect).frame, EXPECTED)


def test_notes_say_what_was_judged(read):
    assert read(CLEAN).notes == ()
    assert read("Assays\n\nid;ABETA\n1;>1700\n;\n2;9,5\n3;>1700\n").notes == (
        "separator ';'",
        "header on line 3",
        "1 empty row skipped",
        "decimal commas",
        "'ABETA': 2 limits such as '>1700' read as the limit",
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,2", [[1, 2]]),
        ("a,b\n1,2\n\nNA,NA\n,\n3,4\n", [[1, 2], [None, None], [3, 4]]),
        ("a,b\nNA,?\n1,2\nNA,NA\n", [[None, None], [1, 2], [None, None]]),
        ("id,a,b\nP1,1,2\n\nP2,,\n", [["P1", 1, 2], ["P2", None, None]]),
        ("id,a,b\nP1,,\nP2,1,2\n", [["P1", None, None], ["P2", 1, 2]]),
        ("id,a\n#1,1\n#2,\n", [["#1", 1], ["#2", None]]),
        ("name,a\nAl Li,1\nMary Ann Lee,\n", [["Al Li", 1], ["Mary Ann Lee", None]]),
        ("knee,a\nLeft,1\nLeft,2\nTotal,3\n", [["Left", 1], ["Left", 2], ["Total", 3]]),
        ("sex,a\nM,1\nF,2\nN,3\n", [["M", 1], ["F", 2], ["N", 3]]),
        ("sex,site\nM,Leeds\nF,York\n", [["M", "Leeds"], ["F", "York"]]),
        ('age\n70\n\n71\n""\n\n', [[70], [None], [71], [None]]),
        ("age\n70,5\n71\n", [[70.5], [71]]),
        ("a,b,c\n1,2\n3,4,5\n6\n", [[1, 2, None], [3, 4, 5], [6, None, None]]),
        ('a,b\n1,"x\ny"\n2,5" tall\n', [[1, "x\ny"], [2, '5" tall']]),
        ("a;b\n1.234;0,5\n", [[1234, 0.5]]),
        ("a;b\n1,234;0,5\n", [[1.234, 0.5]]),
        ('a,b\n"1,234",5\n', [[1234, 5]]),
        ("id,a\n1,2\n2,3\n3,4\n,9\n", [[1, 2], [2, 3], [3, 4]]),
        ("id,a\n1,2\n2,3\n3,4\n,8\n", [[1, 2], [2, 3], [3, 4], [None, 8]]),
        ("id,a\n1,0\n2,1\n3,0\n,1\n", [[1, 0], [2, 1], [3, 0], [None, 1]]),
        ("Age in years\n70\n71\n", [[70], [71]]),
        ("# of visits,age\n1,70\n", [[1, 70]]),
    ],
)
def test_every_patient_keeps_a_row(read, content, expected):
    assert rows_of(read(content)) == expected


@pytest.mark.parametrize("cell", ["(1.5)", "1.5-"])
def test_a_number_that_may_be_negative_is_noted(read, cell):
    table = read(f"id,a\n1,2\n2,{cell}\n")
    assert rows_of(table) == [[1, "2"], [2, cell]]
    assert table.notes == (f"'a': kept as text for '{cell}'; write a negative number as -1.5",)


def test_late_surprises_in_numeric_columns(read):
    frame = read("a,b,c,d\n" + "1,2,03,4\n" * 300 + ">9,−1,x,5%\n").frame
    assert frame.iloc[[0, -1]].to_numpy().tolist() == [[1, 2, "03", 4], [9, -1, "x", 5]]


def test_late_surprises_among_decimal_commas(read):
    table = read("a;b;c;d;e\n" + "900,5;1,234;3;4;5,5\n" * 300 + "1.234;2;<0,1;NA;1.234,5\n")
    assert rows_of(table)[-2:] == [[900.5, 1.234, 3, 4, 5.5], [1234, 2, 0.1, None, 1234.5]]
    assert "decimal commas" in table.notes


def test_late_decimal_commas_settle_earlier_points(read):
    assert rows_of(read("a\tb\n" + "1.234\t5\n" * 300 + "2\t0,5\n" * 50))[0] == [1234, 5]


def test_points_among_semicolons_are_noted_if_nothing_settles_them(read):
    table = read("a;b\n1.234;5\n")
    assert rows_of(table) == [[1.234, 5]]
    assert "'a': points read as decimal marks" in table.notes[-1]


@pytest.mark.parametrize("cell", ["Aβ42", "½", "°C"])
def test_symbols_in_utf_8_are_not_taken_for_windows_1252(read, cell):
    assert set(read("a,b\n" + f"1,{cell}\n" * 300).frame["b"]) == {cell}


def test_awkward_names(read):
    frame = read('"Volume (L, R)","say ""ah""","two\nlines",2019\n1,2,3,4\n').frame
    assert list(frame.columns) == ["Volume (L, R)", 'say "ah"', "two\nlines", "2019"]
    assert list(read("# a,b\n1,2\n", expect=["a"]).frame.columns) == ["a", "b"]
    assert rows_of(read("Age,age \n1,1\n")) == [[1]]


@pytest.mark.parametrize("separator", ", \t")
@pytest.mark.parametrize("header", ['"","a","b"', '"a","b"'])
def test_row_names_from_r(read, header, separator):
    content = header + '\n"4",1.5,"x"\n"9",NA,"y"\n'
    frame = read(content.replace(",", separator).replace("y", "y,  z")).frame
    expected = pd.DataFrame({"Unnamed: 0": [4.0, 9], "a": [1.5, np.nan], "b": ["x", "y,  z"]})
    assert_frame_equal(frame, expected)


def test_ids_stay_as_typed(read):
    table = read("ID,x\n007,-4.0\n12345678901234567891,1\n", as_text=["id"], missing=["-4"])
    assert rows_of(table) == [["007", None], ["12345678901234567891", 1]]


def test_names_for_a_file_without_a_header(read):
    for content in (ROWS, CLEAN, "# exported today\n" + ROWS, ROWS.replace("\n", ",\n")):
        assert_frame_equal(read(content, names=NAMES).frame, EXPECTED)
    assert len(read("9,,,\n" + ROWS, names=NAMES).frame) == 4
    assert rows_of(read("1,male\n", names=["id", "male"])) == [[1, "male"]]
    assert list(read("Age,RID\n70,1\n", names=NAMES, expect=["Age"]).frame) == ["Age", "RID"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (ROWS, {}, "no header.*'columns'"),
        (ROWS, {"names": NAMES[:3]}, "4 columns.*3 names"),
        (ROWS, {"names": [*NAMES, "e"]}, "4 columns.*5 names"),
        (CLEAN, {"names": list("abcd")}, "has a header"),
        ("", {}, "is empty"),
        (" \n,,\n", {}, "is empty"),
        (HEADER, {}, "no rows"),
        (HEADER + ",,,\n", {}, "no rows"),
        (CLEAN + "4,70,Leeds, UK,AD\n", {}, "line 5: 5 cells"),
        (CLEAN.replace("2,,", "2,"), {}, "line 3: 3 cells"),
        (CLEAN.replace("AD", '"AD'), {}, "line 2: .*quote"),
        ("a,b\n" + "1,x\n" * 200 + '2,"y\n3,z\n', {}, "line 202: .*quote"),
        ("id,a\n5,1,5\n9,2,5\n", {}, "line 2: 3 cells"),
        ("a;b\n1,234;5\n", {}, "column 'a', '1,234'"),
        ("Age,AGE\n1,2\n", {}, "columns 1 and 2"),
        ("<html><table><tr><td>1</td></tr></table>", {}, "a web page"),
        ('[{"a": 1, "b": 2}]', {}, "JSON"),
        ('"id,DX"\n"1,2"\n', {"expect": ["DX"]}, "one pair of quotes"),
        ("id,sex\n1,女\n".encode("shift_jis"), {}, "not a table in UTF-8"),
        (bytes(range(256)) * 4, {}, "not a table"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "damaged.*gzip"),
        (b"PK\x03\x04broken", {}, "damaged"),
        (b"\xd0\xcf\x11\xe0broken", {}, "damaged"),
        (b"PAR1\x15broken", {}, "damaged.*Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_errors_name_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(FlameError, match=rf"table\.data.*{message}"):
        read(content, **options)


def test_wrong_paths(tmp_path):
    (tmp_path / "heart.csv").touch()
    with pytest.raises(FlameError, match=r"Did you mean 'heart\.csv'"):
        read_table(tmp_path / "haert.csv")
    with pytest.raises(FlameError, match="is a folder"):
        read_table(tmp_path)


def test_workbook_cells(workbook):
    rows = [
        [None, "Clinic export"],
        [],
        [None, "id", "seen", "smoker", "ABETA"],
        [None, 7.0, datetime.datetime(2020, 1, 2), True, 1.234],
        [None, "008", None, False, ">1700"],
        [None, 9, None, None, "#N/A"],
    ]
    table = read_table(workbook(Visits=rows), as_text=["id"])
    assert table.notes[:2] == ("sheet 'Visits'", "header on row 3")
    assert rows_of(table) == [
        ["7", "2020-01-02", "True", 1.234],
        ["008", None, "False", 1700],
        ["9", None, None, None],
    ]


def test_choosing_a_sheet(workbook):
    codebook = [["name", "meaning"], ["DX", "diagnosis"], ["Age", "years"]]
    path = workbook(Codes=codebook, Leeds=[["Age", "DX"], [70, 1]], York=[["MMSE", "DX"], [28, 0]])
    assert rows_of(read_table(path, expect=["dx", "mmse"])) == [[28, 0]]
    assert rows_of(read_table(path, sheet="leeds")) == [[70, 1]]
    with pytest.raises(FlameError, match=r": 'Leeds', 'York'\..*'sheet'"):
        read_table(path, expect=["DX"])
    with pytest.raises(FlameError, match="Did you mean 'York'"):
        read_table(path, sheet="Yrok")


def test_a_workbooks_only_sheet_needs_no_name(tmp_path):
    EXPECTED.to_excel(tmp_path / "new.xlsx", index=False)
    assert_frame_equal(read_table(tmp_path / "new.xlsx", sheet="Raw Data").frame, EXPECTED)


@pytest.mark.parametrize("seed", range(12))
def test_every_format_gives_back_the_same_frame(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 150))
    # openpyxl writes 16 digits, so only the other formats are given all 17.
    digits = 15 if seed % 2 else 17
    numbers = rng.normal(size=size) * 10.0 ** rng.integers(-30, 30, size)
    frame = pd.DataFrame(
        {
            "id": [f"{n:05}" for n in range(size)],
            "x (a, b)": [float(f"{number:.{digits}g}") for number in numbers],
            "gaps": np.where(rng.random(size) < 0.5, np.nan, rng.integers(0, 9, size) / 4),
            "text": rng.choice(["None", "a;b", 'say "ah"', "x,\ny", "São"], size),
        }
    )
    writers = [
        lambda path: frame.to_csv(path, index=False),
        lambda path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252"),
        lambda path: frame.to_csv(path, index=False, sep="\t", na_rep="NA", encoding="utf-16"),
        lambda path: frame.set_axis(rng.permutation(size)).to_parquet(path),
    ]
    if digits == 15:
        writers.append(lambda path: frame.to_excel(path, index=False))
    for write in writers:
        write(tmp_path / "table.xlsx")
        result = read_table(tmp_path / "table.xlsx", as_text=["id"]).frame
        assert_frame_equal(result, frame, check_exact=True)


def test_import_is_light():
    code = (
        "import sys, threading, flame_common.tables;"
        "print(threading.active_count(), {'torch', 'sklearn', 'scipy', 'pyreadstat'} "
        "& set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 set()\n"


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public tables are not here")
class TestPublicTables:
    def test_ctg_loses_only_its_summary_rows(self):
        frame = read_table(SHARED / "CTG.xls", sheet="Raw Data").frame
        assert frame.shape == (2126, 40)
        assert frame["NSP"].value_counts().to_dict() == {1: 1655, 2: 295, 3: 176}
        assert frame.loc[0, ["Date", "b", "B"]].tolist() == ["1996-12-01", 240, 0]

    def test_diabetes_keeps_its_categories(self):
        frame = read_table(SHARED / "diabetes130.csv.gz").frame
        assert frame.shape == (101766, 50)
        assert set(frame["A1Cresult"]) == {"None", "Norm", ">7", ">8"}
        assert set(frame["readmitted"]) == {"NO", "<30", ">30"}

    def test_heart_has_no_header(self):
        names = [f"x{n}" for n in range(14)]
        frame = read_table(SHARED / "heart/processed.switzerland.data", names=names).frame
        assert frame.shape == (123, 14)
        assert frame.loc[0, "x9"] == 0.7
        assert np.isnan(frame.loc[0, "x5"])
