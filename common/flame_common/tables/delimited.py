"""Text files whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from flame_common.errors import FlameError
from flame_common.tables.arrays import TEXT
from flame_common.tables.body import is_remark, keep_patients
from flame_common.tables.cells import MISSING_WORDS, RawTable, counted
from flame_common.tables.header import HEAD_ROWS, Row, extent, filled, find_header, is_comment
from flame_common.tables.keys import fold
from flame_common.tables.numerals import is_number

# The comma is last, so that it loses a tie: "1,5;2,5" holds decimal commas.
_SEPARATORS = "\t;|,"
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def decode(source: str, data: bytes) -> str:
    """Return the text of a file."""
    match = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    ).best()
    if match is None:
        raise _not_text(source)
    return str(match)


def read_delimited(
    source: str,
    data: bytes,
    *,
    names: Sequence[str],
    as_text: Collection[str],
    expect: Collection[str],
) -> RawTable:
    """Split UTF-8 text into columns."""
    if _CONTROL.search(data, 0, 1 << 16):
        raise _not_text(source)
    lines = list(islice(_lines(data), HEAD_ROWS))
    declared = re.match(r'"?sep=([,;\t|])', lines[0], re.IGNORECASE) if lines else None
    separator = declared[1] if declared else _find_separator(lines, [*names, *expect])
    head = list(islice(_records(source, data, separator), HEAD_ROWS))
    rows = [[cell.strip() for cell in row] for _, row in head]
    if declared:
        rows[0] = []
    header = find_header(source, rows, names=names, expect=expect)
    if header.start == len(head):
        raise FlameError(f"{source} has a header but no rows. Export the table again.")

    notes = [] if separator in ",\x1f" else [f"separator {separator!r}"]
    first_line = head[header.start][0]
    if header.in_file and header.start > 1 + bool(declared):
        notes.append(f"header on line {head[header.start - 1][0]}")
    elif not header.in_file and first_line > 1:
        notes.append(f"first row on line {first_line}")
    sample = [row for row in rows[header.start :] if any(row) and not is_remark(row)]
    columns = header.names
    opening = next(islice(_lines(data), first_line - 1, None))
    if header.in_file and _has_row_names(columns, sample, separator, opening):
        columns = ["", *columns]
        notes.append("first column read as row names")

    text_keys = set(map(fold, as_text))
    numeric = _plain_columns(sample[:20], len(columns))
    numeric -= {
        at for at, name in enumerate(columns) if fold(name or f"Unnamed: {at}") in text_keys
    }
    offset = sum(len(line.encode()) for line in islice(_lines(data), first_line - 1))
    # Arrow does not see quotes that follow a space.
    padded = any(f'{separator} "' in line or line.startswith(' "') for line in lines)
    body = pa.py_buffer(data)[offset:]
    arrays = None if padded else _split(body, separator, len(columns), numeric)
    if arrays is None or (b'"' in data and any(map(_has_line_break, arrays))):
        records = islice(_records(source, data, separator), header.start, None)
        body = _square(source, records, len(columns), separator, notes)
        arrays = _split(body, ",", len(columns), numeric)
    if arrays is None:
        raise FlameError(f"{source} cannot be split into columns. Save it again as CSV.")
    return keep_patients(RawTable(source, columns, arrays, notes, separator))


def _not_text(source: str) -> FlameError:
    return FlameError(
        f"{source} is not a table in text, Excel or Parquet form. Save it as CSV in UTF-8."
    )


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _records(source: str, data: bytes, separator: str) -> Iterator[tuple[int, Row]]:
    """Yield each row with the number of the line on which it starts."""
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        for line in _lines(data):
            spanned.append(line)
            yield line

    number = 1
    try:
        for row in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(spanned) > 1:
                # A stray quote would swallow the patients that follow it.
                next(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
            yield number, row
            number += len(spanned)
            spanned.clear()
    except csv.Error:
        raise FlameError(
            f'{source}, line {number}: a cell opens with a quote (") that is not closed, or is '
            "far too long. Close the quote or remove it."
        ) from None


def _find_separator(lines: list[str], known: Collection[str]) -> str:
    """Return the separator that gives the most rows one width, or for a single column, "\\x1f"."""
    keys = {fold(name) for name in known}
    lines = [line for line in lines if line.strip() and not is_comment([line])][:50]
    scores: dict[str, tuple[bool, int, bool, int]] = {}
    for separator in _SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if 2 * widths.total() < len(rows) and max(map(len, rows[-2:])) == 1:
            continue
        if widths:
            width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
            named = any(fold(c) in keys for r in rows if len(r) > 1 for c in r[:20])
            scores[separator] = (named, count, separator != ",", width)
    if len(lines) > 1 and set(scores) == {","} and "," not in lines[0]:
        single = fold(lines[0].strip().strip('"')) in keys or len(lines[0].split()) == 1
        if single and all(is_number(x.strip()) or x.strip() in MISSING_WORDS for x in lines[1:]):
            return "\x1f"
    if not scores and any(len(line.split()) > 2 for line in lines[-1:]):
        return ","
    return max(scores, key=lambda separator: scores[separator], default=",")


def _has_row_names(names: list[str], sample: list[Row], separator: str, opening: str) -> bool:
    """Recognise R's `write.table`, whose header has no field for the row names."""
    if {len(row) for row in sample} != {len(names) + 1} or not any(row[-1] for row in sample):
        return False
    first = [row[0] for row in sample]
    # Among commas, an unquoted decimal comma in each row gives the same shape.
    counts_up = len(first) > 1 and first == [str(n + 1) for n in range(len(first))]
    likely = opening.startswith('"') or counts_up or (separator != "," and len(first) > 1)
    return likely and len(set(first)) == len(first)


def _plain_columns(sample: list[Row], width: int) -> set[int]:
    """Return the columns that Arrow may parse as it goes, which saves holding them as text."""
    if any("," in cell and is_number(cell) for row in sample for cell in row):
        return set()
    columns = zip(*(row for row in sample if len(row) >= width), strict=False)
    return {
        at
        for at, cells in enumerate(islice(columns, width))
        if all(cell in MISSING_WORDS or _PLAIN.fullmatch(cell) for cell in cells)
    }


def _split(body: pa.Buffer, separator: str, width: int, numeric: set[int]) -> list[pa.Array] | None:
    """Return the columns, or None if the rows are not all of the given width."""
    types = {str(at): pa.float64() if at in numeric else TEXT for at in range(width)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=list(types), use_threads=False, block_size=1 << 23),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(column_types=types, null_values=[*MISSING_WORDS, " "]),
        )
    except pa.ArrowInvalid as error:
        misfit = re.match(r"In CSV column #(\d+)", str(error))
        if not (misfit and numeric):
            return None
        # Give up on the one column first, and on all of them if there is another.
        rest = numeric - {int(misfit[1])} if len(numeric) == width else set()
        return _split(body, separator, width, rest)
    arrays = [pc.utf8_trim_whitespace(a) if a.type == TEXT else a for a in table.columns]
    if numeric and _has_void_row(arrays):
        # Only the text can tell a blank row from a patient whose every value is "NA".
        return _split(body, separator, width, set())
    return arrays


def _has_void_row(arrays: list[pa.Array]) -> bool:
    void = pa.scalar(True)
    for array in arrays:
        void = pc.and_(
            void, pc.equal(array, "") if array.type == TEXT else array.is_null(nan_is_null=True)
        )
        if not pc.any(void).as_py():
            return False
    return True


def _has_line_break(array: pa.Array) -> bool:
    return array.type == TEXT and bool(pc.any(pc.match_substring_regex(array, r"[\r\n]")).as_py())


def _square(
    source: str, records: Iterator[tuple[int, Row]], width: int, separator: str, notes: list[str]
) -> pa.Buffer:
    """Write the rows again, all of one width, or name the line that prevents it."""
    out = io.BytesIO()
    text = io.TextIOWrapper(out, encoding="utf-8", newline="", write_through=True)
    writer = csv.writer(text)
    short: list[tuple[int, int]] = []
    writes_blanks = False
    for number, row in records:
        if len(row) != width:
            row = [cell.strip() for cell in row]
            if filled(row) and (is_comment(row) or (2 * len(row) <= width and is_remark(row))):
                row = [", ".join(filter(None, row))] if not is_number(row[-1]) else row
            elif extent(row) > width:
                raise _ragged(source, number, extent(row), width, separator)
            elif filled(row) and len(row) < width and not is_remark(row):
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


def _ragged(source: str, line: int, cells: int, width: int, separator: str) -> FlameError:
    remedy = f"Put quotes around any cell that holds {separator!r}."
    if cells < width:
        remedy = f"Give the row a {separator!r} for each blank cell, or remove it."
    return FlameError(
        f"{source}, line {line}: {counted(cells, 'cell')} where the table has {width} columns. "
        + remedy
    )
