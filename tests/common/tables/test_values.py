"""Values keep their meaning: codes, long ids, blanks, decimal marks and encodings."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.columns import Kind, factorize, level_positions, positions
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.tables import clean_frame, read_table, to_numbers, value_key


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
        return read_table(tmp_path / "t.csv", **options)

    return read


def texts(*cells):
    return pd.Series(cells, dtype="str")


def test_leading_zeros_tell_codes_apart():
    codes, levels = factorize(texts("042", "0042", "42", "42.0", "042", "0", "00", "0.5", ".5"))
    assert len(levels) == 6
    assert codes[0] == codes[4] != codes[1] != codes[2] == codes[3]
    assert value_key("003.0") != value_key("03.0")


def test_a_listed_value_matches_its_padded_spelling_unless_that_is_in_doubt():
    assert list(positions(texts("01", "2", "003"), ["1", "02", "3"])) == [0, 1, 2]
    assert list(positions(texts("042", "0042", "42"), ["0042", "042"])) == [1, 0, -1]


def test_a_rare_code_is_not_taken_for_a_level():
    assert list(level_positions(texts("042", "0042", "42"), ["042", "7"])) == [0, -1, -1]
    assert list(level_positions(texts("1", "01", "001", "12"), ["01", "12"])) == [0, 0, -1, 1]


def test_padded_codes_that_are_read_as_numbers_are_noted(read):
    table = read("code,x\n0042,1\n117,2\n")
    assert list(table.frame["code"]) == [42, 117]
    assert table.notes == ("'code': '0042' read as a number (list codes under `categorical`)",)


@pytest.mark.parametrize("name", ["patient_id", "ref"])
@pytest.mark.parametrize("form", ["csv", "semicolons", "Int64", "UInt64", "str"])
def test_long_ids_stay_distinct_and_are_no_feature(tmp_path, form, name):
    ids = [123_456_789_012_345_000 + n for n in range(300)]
    frame = pd.DataFrame({name: ids, "x": np.linspace(0, 1, 300), "y": [0, 1] * 150})
    path = tmp_path / "t"
    if form in ("csv", "semicolons"):
        frame.to_csv(path, index=False, sep="," if form == "csv" else ";")
    else:
        frame.astype({name: form}).to_parquet(path)
    cohort = Cohort.read(path, CohortSettings(target="y"))
    assert list(cohort.table[name]) == list(map(str, ids))
    assert len(set(cohort.patients)) == 300
    assert cohort.kinds == {name: Kind.IDENTIFIER, "x": Kind.NUMBER}


def test_long_ids_far_down_a_column_and_large_measurements(read):
    rows = "".join(f"{n},{n}e20\n" for n in [*range(200), 10**17 + 1, 10**17 + 2])
    frame = read("id,x\n" + rows).frame
    assert frame["id"].nunique() == 202
    assert frame["x"].dtype == np.float64


def test_a_blank_can_stand_for_a_value_and_a_missing_code_stays_missing(read):
    text = "id,flag,n\n1,Y,1\n2,,\n3,NA,NA\n4,unknown,2\n"
    frame = read(text, blank={"FLAG": "N", "n": "0"}, missing=["unknown"]).frame
    assert list(frame["flag"].fillna("missing")) == ["Y", "N", "missing", "missing"]
    np.testing.assert_array_equal(frame["n"], [1, 0, np.nan, 2])
    assert list(clean_frame(pd.DataFrame({"n": [1, None]}), blank={"n": "0"}).frame["n"]) == [1, 0]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("row", [3, 400])
@pytest.mark.parametrize(
    ("usual", "odd"), [("1.010", "1,02"), ("1,010", "1.02"), ("1.5", "1,5"), ("1.01", "1,020")]
)
def test_mixed_decimal_marks_stop_at_the_odd_cell(read, separator, row, usual, odd):
    rows = "".join(f'{n}{separator}"{odd if n == row else usual}"\n' for n in range(1, 501))
    with pytest.raises(FlameError, match=f"'sg' mixes .* with '{odd}' in data row {row} but"):
        read(f"id{separator}sg\n{rows}")


@pytest.mark.parametrize("form", ["({}.5)", "{}.5-", "({})"])
def test_negatives_in_an_accountant_s_style_do_not_become_a_category(read, form):
    rows = "".join(f"{n}.5,0\n{form.format(n)},1\n" for n in range(20))
    cohort = Cohort.of("t.csv", CohortSettings(target="y"), read("change,y\n" + rows).frame)
    with pytest.raises(FlameError, match=r"'change' .* holds numbers, but also .* data row 2"):
        cohort.check()


def test_a_slip_in_another_column_does_not_multiply_this_one(read):
    with pytest.raises(FlameError, match=r"column 'sg', '1\.010'"):
        read("dose\tsg\n1,5\t1.010\n" + "2\t1.015\n" * 100)


def test_thousands_are_read_where_the_column_comes_near_them(read):
    assert list(read("a;b\n1.234;1\n987,5;1\n").frame["a"]) == [1234, 987.5]
    assert list(to_numbers(texts("1.010", "1,02", "high"))[:2]) == [1.01, 1.02]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("gbk", ["男", "女"]), ("shift_jis", ["男性", "女性"]), ("windows-1251", ["муж", "жен"])],
)
def test_other_encodings_need_their_name(read, encoding, words):
    text = "id,sex\n" + "".join(f"{n},{words[n % 2]}\n" for n in range(100))
    with pytest.raises(FlameError, match="`encoding`"):
        read(text, encoding)
    for saved_as in (encoding, "utf-8", "utf-16"):
        assert list(read(text, saved_as, encoding=encoding).frame["sex"][:2]) == words


def test_windows_1252_is_never_assumed_in_silence(read):
    table = read("id,Größe\n1,2\n", "cp1252")
    assert list(table.frame) == ["id", "Größe"]
    assert "Windows-1252" in table.notes[0]
    assert not read("id,Größe\n1,2\n").notes


@pytest.mark.parametrize("encoding", ["klingon", "base64", "ascii"])
def test_a_wrong_encoding_is_refused(read, encoding):
    with pytest.raises(FlameError, match=encoding):
        read("id,Größe\n1,2\n", "cp1252", encoding=encoding)
