"""Text files whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice

import pyarrow as pa

from flame_common.errors import FlameError
from flame_common.tables.body import is_remark, keep_patients
from flame_common.tables.cells import RawTable
from flame_common.tables.encoding import decode_table
from flame_common.tables.header import HEAD_ROWS, Row, find_header, hits
from flame_common.tables.limits import check_shape
from flame_common.tables.reading import DecimalMark
from flame_common.tables.separators import ONE_COLUMN, SEPARATORS, find_separator, spaces_to_tabs
from flame_common.tables.splitting import has_line_break, plain_columns, plain_mark, split, square

_SAMPLE_ROWS = 20
_MARKUP = re.compile(rb'\s*(<(\?xml|!doctype|html|head|meta|style|table)\b|\[?\s*\{\s*")', re.I)
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def as_utf_8(source: str, data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """Return text without its byte-order mark, and without the NULs that pad some exports."""
    if not encoding and data.isascii() and b"\0" not in data:  # spares a large file three copies
        return data.strip(b"\x1a"), []
    text, notes = decode_table(source, data, encoding)
    return text.strip("\ufeff\x1a").replace("\0", "").encode(), notes


def read_delimited(
    source: str,
    data: bytes,
    *,
    names: Sequence[str],
    as_text: Collection[str],
    expect: Collection[str],
    decimal: DecimalMark | None = None,
) -> RawTable:
    """Split UTF-8 text into columns."""
    if _CONTROL.search(data, 0, 1 << 16):
        raise FlameError(
            f"{source} is not a table in text, Excel, Parquet, SPSS, Stata or SAS form. "
            "Save it as CSV in UTF-8."
        )
    if _MARKUP.match(data):
        raise FlameError(
            f"{source} is a web page, XML or JSON, whatever its name says. "
            "Open it in a spreadsheet, and save it as .xlsx or CSV."
        )
    lines = list(islice(_lines(data), HEAD_ROWS))
    # Before any cell is judged. A separator in quotes counts, which the limit leaves room for.
    widest = max((line.count(mark) + 1 for line in lines for mark in SEPARATORS), default=0)
    n_lines = data.count(b"\n") or data.count(b"\r")
    check_shape(source, 1, widest)
    declared = re.match(r'"?sep=([,;\t|])', lines[0], re.IGNORECASE) if lines else None
    separator = declared[1] if declared else find_separator(lines, [*names, *expect])
    notes = [] if separator in (",", ONE_COLUMN) else [f"separator {separator!r}"]
    if separator == " ":
        data, separator = spaces_to_tabs(data), "\t"
    head = list(islice(_records(source, _lines(data), separator), HEAD_ROWS))
    rows = [[cell.strip() for cell in row] for _, row in head]
    if declared:
        head, rows = head[1:], rows[1:]
    header = find_header(source, rows, names=names, expect=expect)
    if header.start == len(head) or (
        len(head) < HEAD_ROWS and not any(map(any, rows[header.start :]))
    ):
        raise FlameError(f"{source} has a header but no rows. Export the table again.")
    if len(header.names) == 1 and not hits(header.names, expect):
        parts = re.split(f"[{SEPARATORS}]", header.names[0])
        if hits([part.strip('" ') for part in parts], expect):
            raise FlameError(
                f"{source} has each row in one pair of quotes, as a spreadsheet saves a file that "
                "it opened as one column. Use the original file."
            )

    first_line = head[header.start][0]
    notes += header.notes("line", [number for number, _ in head])
    sample = [row for row in rows[header.start :] if any(row) and not is_remark(row)]
    columns = header.names
    check_shape(source, n_lines - first_line + 1, len(columns))
    opening = next(islice(_lines(data), first_line - 1, None))
    if header.at is not None and _has_row_names(columns, sample, separator, opening):
        columns = ["", *columns]
        notes.append("first column read as row names")

    offset = sum(len(line.encode()) for line in islice(_lines(data), first_line - 1))
    mark = plain_mark(data, sample[:_SAMPLE_ROWS], separator)
    if (decimal, mark) in (("point", ","), ("comma", ".")):
        mark = ""
    numeric = plain_columns(columns, sample[:_SAMPLE_ROWS], mark, as_text)
    blank_tail = len(data[-4096:]) - len(data[-4096:].rstrip(b" \r\n"))
    body = pa.py_buffer(data)[offset : len(data) - blank_tail]
    # Arrow does not see quotes that follow a space.
    padded = any(f'{separator} "' in line or line.startswith(' "') for line in lines)
    arrays = None if padded else split(body, separator, len(columns), numeric, mark)
    if arrays is None or (data.find(b'"', offset) >= 0 and any(map(has_line_break, arrays))):
        records = _body_records(source, data, separator, first_line, len(columns))
        body = square(source, records, len(columns), separator, notes)
        arrays = split(body, separator, len(columns), numeric, mark)
    if arrays is None:
        raise FlameError(f"{source} cannot be split into columns. Save it again as CSV.")
    return keep_patients(RawTable(source, columns, arrays, notes, separator, mark))


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _body_records(
    source: str, data: bytes, separator: str, first_line: int, width: int
) -> Iterator[tuple[int, Row | str]]:
    """Yield the rows from a line on. Splitting is slow, so a plain line that fits stays whole."""
    lines = enumerate(islice(_lines(data), first_line - 1, None), first_line)
    for number, line in lines:
        if '"' not in line and line.count(separator) == width - 1:
            yield number, line.rstrip("\r\n")
        else:
            onward = chain([line], (following for _, following in lines))
            yield next(_records(source, onward, separator, number))


def _records(
    source: str, lines: Iterator[str], separator: str, number: int = 1
) -> Iterator[tuple[int, Row]]:
    """Yield each row with the number of the line on which it starts."""
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            spanned.append(line)
            yield line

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


def _has_row_names(names: list[str], sample: list[Row], separator: str, opening: str) -> bool:
    """Recognise R's `write.table`, whose header has no field for the row names."""
    if {len(row) for row in sample} != {len(names) + 1} or not any(row[-1] for row in sample):
        return False
    first = [row[0] for row in sample]
    # Among commas, an unquoted decimal comma in each row gives the same shape.
    counts_up = len(first) > 1 and first == [str(n + 1) for n in range(len(first))]
    likely = opening.startswith('"') or counts_up or (separator != "," and len(first) > 1)
    return likely and len(set(first)) == len(first)
