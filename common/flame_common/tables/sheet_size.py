"""Measuring an .xlsx file's sheets, since the library takes memory for all that a sheet spans."""

import re
import zipfile
from collections.abc import Collection, Iterator
from xml.etree import ElementTree

from flame_common.errors import FlameError
from flame_common.tables.limits import ANY_SPAN_CELLS, MAX_SPAN_PER_CELL, check_unpacked

# A cell that is only formatted closes its own tag, and takes no memory.
_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*+(?<!/)>""")
_SHARED_CELL = re.compile(rb"""\bt=["']s["'][^<>]*+>\s*<(?:\w+:)?v>(\d{1,9})<""")
_END_OF_SHARED = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_SHORT = 100  # bytes; such a text is not much larger than the XML of a cell that refers to it
_BLOCK_BYTES = 1 << 22


def check_sheets(source: str, packed: int, book: zipfile.ZipFile, titles: Collection[str]) -> None:
    parts = {name.lower(): name for name in book.namelist()}
    if "xl/workbook.xml" not in parts:
        return
    shared = book.read(parts["xl/sharedstrings.xml"]) if "xl/sharedstrings.xml" in parts else b""
    lengths = {at: n for at, n in enumerate(map(len, _END_OF_SHARED.split(shared))) if n > _SHORT}
    text = 0
    for title, part in _sheet_parts(book, parts).items():
        if title not in titles:
            continue
        filled, last_row, letters = 0, 0, {b"A"}
        for block in _blocks(book, part):
            cells = _CELL.findall(block)
            filled += len(cells)
            last_row = max(last_row, max((int(row) for _, row in cells), default=0))
            letters.update(column for column, _ in cells)
            if lengths:
                text += sum(lengths.get(int(at), 0) for at in _SHARED_CELL.findall(block))
                check_unpacked(source, packed, text)
        last_column = max(letters, key=_column_number)
        span = last_row * _column_number(last_column)
        if span > max(ANY_SPAN_CELLS, MAX_SPAN_PER_CELL * filled):
            raise FlameError(
                f"{source}, sheet '{title}' reaches column {last_column.decode()} and row "
                f"{last_row:,}, but only {filled:,} of those {span:,} cells are filled. "
                "Delete any stray cell far from the table, or save the table as CSV."
            )


def _sheet_parts(book: zipfile.ZipFile, parts: dict[str, str]) -> dict[str, str]:
    """Return the file in the archive that holds each sheet, by the sheet's title."""
    links = ElementTree.fromstring(book.read(parts["xl/_rels/workbook.xml.rels"]))
    targets = {link.get("Id"): link.get("Target", "").lower() for link in links}
    found = {}
    for sheet in ElementTree.fromstring(book.read(parts["xl/workbook.xml"])).iterfind(
        ".//{*}sheet"
    ):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        path = "xl/" + targets.get(link, "").removeprefix("/").removeprefix("xl/")
        if path in parts:
            found[sheet.get("name", "")] = parts[path]
    return found


def _blocks(book: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """Yield a sheet's XML in pieces that end with a row."""
    rest = b""
    with book.open(part) as file:
        while block := file.read(_BLOCK_BYTES):
            rows, _, rest = (rest + block).rpartition(b"row>")
            yield rows
    yield rest


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
