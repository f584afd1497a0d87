"""Excel workbooks: choosing the sheet and reading its cells."""

import io
import zipfile
import zlib
from collections.abc import Collection, Sequence
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from flame_common.errors import FlameError, suggest
from flame_common.tables.arrays import cell_text, text_array
from flame_common.tables.body import keep_patients
from flame_common.tables.cells import RawTable
from flame_common.tables.header import HEAD_ROWS, Row, filled, find_header, hits, top_row
from flame_common.tables.isolated import named_header
from flame_common.tables.keys import find_column
from flame_common.tables.limits import check_shape, check_unpacked
from flame_common.tables.numerals import is_number
from flame_common.tables.reading import Reading
from flame_common.tables.sheet_size import check_sheets

Grid = list[list[Any]]

_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ParseError,
    EOFError,
    LookupError,
    RuntimeError,
    ValueError,
)


def read_workbook(
    source: str,
    data: bytes,
    *,
    sheet: str | None,
    names: Sequence[str],
    expect: Collection[str],
    reading: Reading,
) -> RawTable:
    """Read the named sheet, or else the one sheet that best fits the expected names."""
    grids = _load(source, data, sheet)
    chosen = _choose(source, grids, [*names, *expect], reading)
    grid = grids[chosen]
    source = f"{source}, sheet '{chosen}'"
    margin = 0 if reading.isolating else min(map(_indent, grid), default=0)
    grid = [row[margin:] for row in grid] if margin else grid

    find = named_header if reading.isolating else find_header
    header = find(source, _head(grid), names=names, expect=expect)
    notes = [f"sheet '{chosen}'", *header.notes("row", range(1, len(grid) + 1))]
    body = grid[header.start :]
    columns = [
        _column([row[at] if at < len(row) else "" for row in body], reading)
        for at in range(len(header.names))
    ]
    raw = RawTable(source, header.names, columns, notes)
    return keep_patients(raw, isolating=reading.isolating)


def _load(source: str, data: bytes, sheet: str | None) -> dict[str, Grid]:
    """Return the cells of the named sheet, or of every visible one."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        if archive:
            check_unpacked(source, len(data), sum(part.file_size for part in archive.infolist()))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        titles = [s.name for s in sheets]
        # A study names the sheet for every hospital, and its model for every later file.
        if sheet is None or len(titles) == 1:
            wanted = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
        elif title := find_column(titles, sheet):
            wanted = [title]
        else:
            raise FlameError(
                f"{source} has no sheet '{sheet}'.{suggest(sheet, titles)} "
                f"Set the study key 'sheet' to one of {_listed(titles)}."
            )
        if archive:
            check_sheets(source, len(data), archive, wanted)
        found = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in wanted}
        for cells in found.values():
            last_row, last_column = cells.end or (0, 0)
            check_shape(source, last_row + 1, last_column + 1)
        return {t: s.to_python(skip_empty_area=False) if s.height else [] for t, s in found.items()}
    except PasswordError:
        raise FlameError(f"{source} is locked. Save a copy without the password.") from None
    except _DAMAGE as error:
        if str(error).startswith("Cell limit"):
            raise FlameError(
                f"{source} has a sheet that spans more than the limit of 100,000,000 cells. "
                "Delete any stray cell far from the table, or save the table as CSV."
            ) from None
        raise FlameError(
            f"{source} is damaged, or is an archive rather than an Excel workbook. "
            "Unpack it, or save the table again as .xlsx or CSV."
        ) from None


def _choose(source: str, grids: dict[str, Grid], known: Collection[str], reading: Reading) -> str:
    if len(grids) == 1:
        return next(iter(grids))
    heads = {title: _head(grid) for title, grid in grids.items()}
    fit_of = _fit_by_names if reading.isolating else _fit
    fits = {title: fit_of(head, known) for title, head in heads.items() if any(map(filled, head))}
    if not fits:
        raise FlameError(f"{source} is empty. Export the table again.")
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise FlameError(
            f"{source} has several sheets that could be the table: {_listed(best)}. "
            "Name one with the study key 'sheet'."
        )
    return best[0]


def _fit(head: list[Row], known: Collection[str]) -> tuple[int, ...]:
    """Rank by the names found, then put tables of numbers before cover pages and codebooks."""
    at = top_row(head, known)
    below = [row for row in head[at + 1 :] if any(row)]
    has_numbers = 2 * sum(any(map(is_number, row)) for row in below) > len(below)
    return hits(head[at], known), bool(below) and filled(head[at]) > 1, has_numbers


def _fit_by_names(head: list[Row], known: Collection[str]) -> tuple[int, ...]:
    found = (hits(row, known) for row in head if filled(row) > 1)
    return (next(filter(None, found), 0),)


def _head(grid: Grid) -> list[Row]:
    return [[cell_text(cell) for cell in row] for row in grid[:HEAD_ROWS]]


def _indent(row: list[Any]) -> int:
    return next((at for at, cell in enumerate(row) if cell != ""), len(row))


def _column(cells: list[Any], reading: Reading) -> pa.Array:
    if not reading.isolating and all(type(cell) is float or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return text_array(cells, exact=bool(reading.mark))


def _listed(titles: Sequence[str]) -> str:
    return ", ".join(f"'{title}'" for title in titles)
