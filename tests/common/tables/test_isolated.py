import csv
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from flame_common.tables import Reading, clean_frame, read_table, to_numbers
from support.awkward import write_excel

ISOLATING = Reading(isolating=True)
PLAIN = "age,sex,DX\n71.5,M,AD\n,F,CN\n80,é,CN\n"


@pytest.fixture
def read(tmp_path):
    def read(data=None, reading=ISOLATING, **options):
        if data is not None:
            (tmp_path / "t").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_table(tmp_path / "t", expect=["DX"], reading=reading, **options).frame

    return read


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t").replace("\n", "\r"),
        "sep=|\n" + PLAIN.replace(",", "|"),
        "Patients by DX\n\n# made, by hand\n" + PLAIN + "\n" + "age,sex,DX\n",
        '"age" "sex" "DX"\n"1" 71.5 "M" "AD"\n"2" NA "F" "CN"\n"3" 80 "é" "CN"\n',
        ',age,sex,DX\n0,71.5, "M" ,AD\n1,,F,CN,,\n2,80,é,CN',
        *(
            PLAIN.encode(codec)
            for codec in ("utf_8_sig", "utf_16", "utf_16_le", "utf_32", "cp1252")
        ),
    ],
)
def test_the_header_alone_gives_the_layout(read, data):
    assert_frame_equal(read(data), read(PLAIN, Reading()))


def test_the_cells_are_those_that_the_csv_module_wrote(read):
    rng, out = np.random.default_rng(0), io.StringIO()
    letters = ["a", "b", ",", '"', "\n", "\r\n", ";", " "]
    rows = [[f"x{''.join(rng.choice(letters, 4))}x" for _ in range(3)] for _ in range(300)]
    csv.writer(out).writerows([["a", "b", "DX"], *rows])
    assert read(out.getvalue()).to_numpy().tolist() == rows


def test_a_named_encoding_holds_for_every_line(read):
    data = "sex,DX\n女,AD\n男,CN\n".encode("gbk") + b"\xc5,AD\xc5\nM,CN\n"
    assert list(read(data, encoding="gbk")["sex"]) == ["女", "男", "\ufffd", "M"]


@pytest.mark.parametrize("isolating", [False, True])
@pytest.mark.parametrize(
    ("decimal", "expected"),
    [("point", [1.1, 1100, 2.25]), ("comma", [1100, 1.1, 2250]), ("either", [1.1, 1.1, 2.25])],
)
def test_the_decimal_mark_settles_only_what_could_be_either(read, decimal, expected, isolating):
    cells, reading = (
        ["1.100", "1,100", "<2.250", "1,5", "2.5", "1.234,5"],
        Reading(decimal, isolating),
    )
    frame = read("x;DX\n" + "".join(f"{cell};AD\n" for cell in cells), reading)
    assert list(to_numbers(frame["x"])) == [*expected, 1.5, 2.5, 1234.5]
    assert list(read("x,DX\n1.100,AD\n", reading)["x"]) == expected[:1]


@pytest.mark.parametrize("isolating", [False, True])
def test_a_stored_number_or_an_id_has_no_decimal_mark_to_settle(read, tmp_path, isolating):
    table = pd.DataFrame({"id": ["1.100", "1.1"], "x": [1.234, "1.234"], "DX": [1.234, 2]})
    reading = Reading("comma", isolating, ids=("id",))
    write_excel(table, tmp_path / "t")
    options = {"as_text": ["id", "DX"], "reading": reading}
    for frame in (read(**options), clean_frame(table, **options).frame):
        assert list(frame["id"]) == ["1.100", "1.1"]
        assert (list(frame["x"]), list(to_numbers(frame["DX"]))) == ([1.234, 1234], [1.234, 2])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({1: "male", 2: "female"}, ["male", "5"]),
        ({0: "no", 1: "yes", 9: "unknown", -8: "refused"}, ["yes", "5"]),
        ({1: "none", 5: "worst"}, [1, 5]),
        ({0: "none", 1: "slight", 10: "worst"}, [1, 5]),
        ({998: "refused", 999: "unknown"}, [1, 5]),
    ],
)
def test_the_labels_alone_say_whether_a_variable_is_a_category(read, tmp_path, labels, expected):
    frame = pd.DataFrame({"x": [1.0, 5.0]})
    pyreadstat.write_dta(frame, tmp_path / "t", variable_value_labels={"x": labels})
    assert list(read()["x"]) == expected


def test_an_impossible_date_costs_only_its_own_row(read, tmp_path):
    frame = pd.DataFrame({"x": np.arange(7.0), "seen": [0, 1, 2, 1e8, 4, 5, np.nan]})
    pyreadstat.write_dta(frame, tmp_path / "t", variable_format={"seen": "%td"})
    found = read()
    assert list(found["x"]) == [0, 1, 2, 4, 5, 6] and found["seen"][1] == "1960-01-02"
