"""Splitting the rows below a header into columns: by Arrow, after a repair if they are ragged."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from flame_common.errors import FlameError
from flame_common.system.terminal import counted
from flame_common.tables.arrays import TEXT
from flame_common.tables.body import is_remark
from flame_common.tables.header import (
    Row,
    extent,
    is_comment,
    is_prose,
)
from flame_common.tables.keys import fold
from flame_common.tables.missing import MISSING_WORDS
from flame_common.tables.numerals import ZERO_PADDED, is_number, may_be_rounded, read_numbers

_SMALL_FILE = 1 << 22
_PLAIN = {
    ".": re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII),
    ",": re.compile(r"[+-]?\d+(,\d*)?([eE][+-]?\d+)?", re.ASCII),
}


def plain_mark(data: bytes, sample: list[Row], separator: str) -> str:
    """Return the decimal mark under which plain numbers can be taken at face value, if any."""
    columns = (set(cells) - MISSING_WORDS for cells in zip_longest(*sample, fillvalue=""))
    numbers = [cell for cells in columns if all(map(is_number, cells)) for cell in cells]
    if any("," in number for number in numbers):
        shown = read_numbers(pa.array(numbers, TEXT)).marks
        return "," if shown == {","} and separator != "," else ""
    # Where commas may be decimal marks further down, "1.234" may be a thousand and more.
    if separator != "," and re.search(rb",(?<=\d,)\d", data):
        return ""
    return "" if separator == ";" and len(data) < _SMALL_FILE else "."


def plain_columns(
    names: list[str], sample: list[Row], mark: str, as_text: Collection[str]
) -> set[int]:
    """Return the columns that Arrow may parse as it goes, which saves holding them as text."""
    if not mark:
        return set()
    text_keys = set(map(fold, as_text))
    columns = zip(*(row for row in sample if len(row) >= len(names)), strict=False)
    return {
        at
        for at, (name, cells) in enumerate(zip(names, columns, strict=False))
        if fold(name or f"Unnamed: {at}") not in text_keys
        and all(cell in MISSING_WORDS or _PLAIN[mark].fullmatch(cell) for cell in cells)
        and not any(re.match(ZERO_PADDED, cell) for cell in cells)
    }


def split(
    body: pa.Buffer, separator: str, width: int, numeric: set[int], mark: str, retries: int = 2
) -> list[pa.Array] | None:
    """Return the columns, or None if the rows are not all of the given width."""
    types = {str(at): pa.float64() if at in numeric else TEXT for at in range(width)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=list(types), use_threads=False, block_size=1 << 23),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(
                column_types=types, null_values=[*MISSING_WORDS, " "], decimal_point=mark or "."
            ),
        )
    except pa.ArrowInvalid as error:
        misfit = re.match(r"In CSV column #(\d+)", str(error))
        if not (misfit and numeric):
            return None
        # Each retry reads the file again, so after a few every column is read as text.
        rest = numeric - {int(misfit[1])} if retries else set()
        return split(body, separator, width, rest, mark, retries - 1)
    if long := {at for at in numeric if may_be_rounded(table.column(at))}:
        del table
        return split(body, separator, width, numeric - long, mark, retries)
    arrays = [pc.utf8_trim_whitespace(a) if a.type == TEXT else a for a in table.columns]
    void = _count_void_rows(arrays) if numeric else 0
    blank = rb"\n[ %s]*\r?(?=\n)" % re.escape(separator.encode())
    if void and void != len(re.findall(blank, memoryview(body))):
        # Only the text can tell a blank row from a patient whose every value is "NA".
        del table, arrays
        return split(body, separator, width, set(), mark)
    return arrays


def _count_void_rows(arrays: list[pa.Array]) -> int:
    void = pa.scalar(True)
    for array in arrays:
        void = pc.and_(
            void, pc.equal(array, "") if array.type == TEXT else array.is_null(nan_is_null=True)
        )
        if not pc.any(void).as_py():
            return 0
    return int(pc.sum(void).as_py())


def has_line_break(array: pa.Array) -> bool:
    """Say whether a cell spans lines, as it does when Arrow has accepted an unclosed quote."""
    return array.type == TEXT and bool(pc.any(pc.match_substring_regex(array, r"[\r\n]")).as_py())


def square(
    source: str,
    records: Iterator[tuple[int, Row | str]],
    width: int,
    separator: str,
    notes: list[str],
) -> pa.Buffer:
    """Write the rows again, all of one width, or name the line that prevents it.

    A row that is given as its line has that width already.
    """
    out = io.BytesIO()
    text = io.TextIOWrapper(out, encoding="utf-8", newline="", write_through=True)
    writer = csv.writer(text, delimiter=separator)
    short: list[tuple[int, int]] = []
    writes_blanks = False
    for number, row in records:
        if isinstance(row, str):
            text.write(row + "\r\n")
            writes_blanks |= row.rstrip(" ").endswith(separator) and bool(
                row.strip(separator + " ")
            )
            continue
        if len(row) != width:
            row = [cell.strip() for cell in row]
            if is_comment(row) or (any(row) and len(row) < width and _is_sentence(row)):
                row = [", ".join(filter(None, row))]
            elif extent(row) > width:
                raise _ragged(source, number, extent(row), width, separator)
            elif any(row) and len(row) < width and not is_remark(row):
                short.append((number, len(row)))
            row = (row + [""] * width)[:width]
        elif not row[-1] and any(row):
            writes_blanks = True
        writer.writerow(row)
    # Some programs leave off the blank cells that end a row, but then they always do.
    if short and (writes_blanks or len(short) == 1):
        raise _ragged(source, *short[0], width, separator)
    if short:
        notes.append(f"{counted(len(short), 'short row')} read as ending in blank cells")
    return pa.py_buffer(out.getvalue())


def _is_sentence(row: Row) -> bool:
    """Recognise a footnote that its own commas have split."""
    return is_remark(row[:1]) and is_prose(row[0]) and not any(map(is_number, row))


def _ragged(source: str, line: int, cells: int, width: int, separator: str) -> FlameError:
    remedy = f"Put quotes around any cell that holds {separator!r}."
    if cells < width:
        remedy = f"Give the row a {separator!r} for each blank cell, or remove it."
    return FlameError(
        f"{source}, line {line}: {counted(cells, 'cell')} where the table has {width} columns. "
        + remedy
    )
