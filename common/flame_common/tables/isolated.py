"""Finding a table's header and rows so that no patient's row affects another's.

The header is the first row that holds a name which the study expects, so nothing below it is looked
at. It alone gives the separator and the columns. A row that does not fit them is left out.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import islice

import pyarrow as pa

from flame_common.errors import FlameError
from flame_common.system.terminal import counted
from flame_common.tables.body import keep_patients
from flame_common.tables.cells import RawTable
from flame_common.tables.header import HEAD_ROWS, Header, Row, extent, filled, hits, is_comment
from flame_common.tables.limits import check_shape
from flame_common.tables.separators import SEPARATORS
from flame_common.tables.splitting import split
from flame_common.tables.system_headers import is_surveys, numbered_repeats, survey_header

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_QUOTED = r'"(?:[^"]++|"")*+"'
_LONGEST_ROW = 2_000_000  # characters; Arrow must hold a row in one block


def named_header(
    source: str, rows: Sequence[Row], *, names: Sequence[str], expect: Collection[str]
) -> Header:
    """As `find_header`, from the names alone."""
    wide = [at for at, row in enumerate(rows) if filled(row) > 1]
    if names and not (wide and _lists(rows[wide[0]], names)):
        return Header(list(names), None, 0)
    if not wide:
        raise FlameError(f"{source} has no header of several columns. Export the table again.")
    known = [*names, *expect]
    for at in wide:
        row = rows[at]
        if is_comment(row) and hits([row[0].lstrip("#/")], known):
            row = [row[0].lstrip("#/ "), *row[1:]]
        # A third row can belong to the header only if the second does.
        if is_surveys(row) and (two := survey_header(rows[at : at + 2], known)):
            survey = survey_header(rows[at : at + 3], known) or two
            return Header(survey.names, at, at + survey.n_rows)
        if hits(row, known):
            return Header(numbered_repeats(row), at, at + 1)
    return Header(numbered_repeats(rows[wide[0]]), wide[0], wide[0] + 1)


def _lists(row: Row, names: Sequence[str]) -> bool:
    return 2 * hits(row, names) > len(names)


def read_isolated(
    source: str, text: str, *, names: Sequence[str], expect: Collection[str]
) -> RawTable:
    """Split delimited text into columns of text."""
    for padding in "\ufeff\x1a\0":
        text = text.replace(padding, "")
    separator = _separator(text, [*names, *expect])
    head = list(islice(_records(text, separator), HEAD_ROWS))
    header = named_header(source, [row for _, row in head], names=names, expect=expect)
    if header.start >= len(head):
        raise FlameError(f"{source} has a header but no rows. Export the table again.")
    starts = [start for start, _ in head]
    notes = header.notes("line", [text.count("\n", 0, start) + 1 for start in starts])
    # Where no header shows the separator, each row shows its own.
    separators = f"{SEPARATORS} " if header.at is None else separator
    notes += [] if separator == "," or header.at is None else [f"separator {separator!r}"]
    is_by_r = header.at is not None and text.startswith('"', starts[header.at])
    width = len(header.names)
    check_shape(source, text.count("\n") or text.count("\r"), width)
    body, misfits = _squared(text, starts[header.start], separators, width, is_by_r=is_by_r)
    if misfits:
        notes.append(f"{counted(misfits, 'row')} with too many cells left out")
    columns = split(body, separators[0].replace(" ", "\t"), width, set(), "")
    if columns is None:
        raise FlameError(f"{source} cannot be split into columns. Save it again as CSV.")
    return keep_patients(RawTable(source, header.names, columns, notes), isolating=True)


def _separator(text: str, known: Collection[str]) -> str:
    """That of the first line which holds a known name among several cells."""
    if declared := re.match(r'"?sep=([,;\t|])', text, re.IGNORECASE):
        return declared[1]
    lines = [line[1] for line in islice(_LINE.finditer(text), HEAD_ROWS) if line[1].strip()]
    for line in lines:
        rows = {mark: _cells(line.lstrip("#/"), mark) for mark in SEPARATORS}
        # A title's words are separated by spaces too.
        if hits(spaced := _cells(line, " "), known) > (0 if line.startswith('"') else 1):
            rows[" "] = spaced
        fits = {mark: (hits(row, known), len(row)) for mark, row in rows.items() if filled(row) > 1}
        if fits and max(fits.values())[0]:
            return max(fits, key=lambda mark: fits[mark])
    return max(SEPARATORS[::-1], key="".join(lines[:1]).count)


@cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For a record whose quotes are all in order, and for each cell of any record."""
    mark = re.escape(separator)
    pad, gap = ("", " +") if separator == " " else (" *+", mark)
    sound = rf'{pad}(?:{_QUOTED}{pad}|(?!")[^{mark}\r\n]*+)'
    record = rf"( *+{sound}(?:{gap}{sound})*+)(?:\r\n|\r|\n|\Z)"
    cell = rf"(?:^|{gap}){pad}(?:({_QUOTED}){pad}(?={mark}|\Z)|([^{mark}]*))"
    return re.compile(record), re.compile(cell)


def _cells(record: str, separator: str) -> Row:
    """A quote that is out of order is a character like any other."""
    record = record.strip(" ")
    if '"' not in record and separator != " ":
        return [cell.strip() for cell in record.split(separator)]
    # The space keeps an empty first cell from being passed over.
    found = _patterns(separator)[1].findall(record if separator == " " else f" {record}")
    return [(quoted[1:-1].replace('""', '"') or bare).strip() for quoted, bare in found]


def _record_at(text: str, start: int, separator: str, width: int | None) -> re.Match[str]:
    """A record goes on past its line only if its quotes are in order and it then has the table's
    width. Otherwise a stray quote would swallow the patients that follow it.
    """
    line = _LINE.match(text, start)
    assert line
    if '"' in line[1] and (record := _patterns(separator)[0].match(text, start)):
        is_longer = record.end() > line.end()
        if is_longer and width in (None, len(_cells(record[1], separator))):
            return record
    return line


def _records(text: str, separator: str) -> Iterator[tuple[int, Row]]:
    """Yield each row with its position in the text."""
    start = 0
    while start < len(text):
        record = _record_at(text, start, separator, None)
        yield start, _cells(record[1], separator)
        start = record.end()


def _squared(
    text: str, start: int, separators: str, width: int, *, is_by_r: bool
) -> tuple[pa.Buffer, int]:
    """Write the rows from `start` on again, all of one width, and count those left out."""
    written = separators[0].replace(" ", "\t")
    packed, misfits = io.BytesIO(), 0
    out = io.TextIOWrapper(packed, encoding="utf-8", newline="", write_through=True)
    writer = csv.writer(out, delimiter=written)
    while start < len(text):
        record = _record_at(text, start, separators[0], width)
        line = record[1]
        is_plain = separators == written and '"' not in line and line.count(written) == width - 1
        if is_plain and len(line) <= _LONGEST_ROW:
            out.write(line + "\r\n")
            start = record.end()
            continue
        records = {mark: _record_at(text, start, mark, width) for mark in separators}
        rows = {mark: _cells(found[1], mark) for mark, found in records.items()}
        best = min(separators, key=lambda mark: abs(len(rows[mark]) - width))
        row, line, start = rows[best], records[best][1], records[best].end()
        # R's `write.table` gives the rows' numbers no cell in the header.
        if is_by_r and len(row) == width + 1 and re.match(r'"\d+"', line):
            row = row[1:]
        if is_comment(row) and len(row) != width:
            continue
        if extent(row) > width or len(line) > _LONGEST_ROW:
            misfits += 1
        else:
            writer.writerow((row + [""] * width)[:width])
    return pa.py_buffer(packed.getvalue()), misfits
