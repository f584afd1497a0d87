"""Telling the patients below a header from blank rows, repeated headers, totals and footnotes.

A row stays unless there is evidence that it is not a patient, and whatever goes is noted.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flame_common.errors import FlameError
from flame_common.system.terminal import counted
from flame_common.tables.arrays import TEXT, cell_text
from flame_common.tables.cells import RawTable
from flame_common.tables.header import Row, filled, is_comment, is_prose
from flame_common.tables.numerals import Mask, is_number, matches, to_mask, to_numbers

_MAX_FOOTER_ROWS = 20
_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|mean|average|median|std|sd|min|max"
    r"|count|n|totali|insgesamt|gesamtergebnis|somme|somma|suma|mittelwert|moyenne|promedio"
    r"|gemiddelde)\s*(:.*|=.*|\(.*\))?",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(
    r"[*†‡©]|#\s|//|\(?\d+ (rows?|records?)\b|(notes?|sources?)\s*:|end of\b|[-=`]{3}",
    re.IGNORECASE,
)


def keep_patients(raw: RawTable, *, isolating: bool = False) -> RawTable:
    """Drop the rows that are no patients, and columns with neither a name nor a value.

    If `isolating`, a row goes only by its own cells, and a column by its name.
    """
    used = [
        at
        for at, name in enumerate(raw.names)
        if name or not (isolating or _is_blank(raw.columns[at]).all())
    ]
    names = [raw.names[at] or f"Unnamed: {at}" for at in used]
    columns = [raw.columns[at] for at in used]
    counts = np.zeros(len(columns[0]), dtype=np.int32)
    for at in used:
        counts += ~_is_blank(raw.columns[at])

    notes = list(raw.notes)
    keep = counts > 0
    if len(raw.names) == 1 and keep.any():
        # With one column, a blank line between values is a patient whose value is missing.
        keep[:] = True
    if empty := int((~keep).sum()):
        notes.append(f"{counted(empty, 'empty row')} skipped")
    for noun, rows in (
        ("repeated header", _repeats_header([raw.names[at] for at in used], columns)),
        ("comment line", _comments(columns, counts)),
    ):
        if rows.any():
            keep &= ~rows
            notes.append(f"{counted(int(rows.sum()), noun)} skipped")
    if not isolating and (footer := _footer(columns, np.flatnonzero(keep), counts)):
        keep[footer] = False
        example = next(cell for cell in _row(columns, footer[0]) if cell)[:40]
        notes.append(f"{counted(len(footer), 'summary or footnote row')} skipped, from '{example}'")

    if not keep.any():
        raise FlameError(f"{raw.source} has a header but no rows. Export the table again.")
    size = int(keep.sum())
    if keep[:size].all():
        columns = [column[:size] for column in columns]
    else:
        columns = pa.table(columns, names).filter(keep).columns
    return replace(raw, names=names, columns=columns, notes=notes)


def is_remark(row: Row) -> bool:
    """Say whether a line with too few or too many cells is prose rather than a damaged row."""
    first = row[0]
    if is_comment(row) or _FOOTNOTE.match(first) or _SUMMARY.fullmatch(first):
        return True
    return filled(row) == 1 and is_prose(first)


def _is_blank(column: pa.Array) -> Mask:
    if column.type == TEXT:
        return to_mask(pc.equal(column, pa.scalar("", TEXT)))
    return to_mask(column.is_null()) if column.null_count else np.zeros(len(column), dtype=bool)


def _row(columns: list[pa.Array], at: int) -> Row:
    return [cell_text(column[at].as_py()) for column in columns]


def _repeats_header(names: list[str], columns: list[pa.Array]) -> Mask:
    same = np.ones(len(columns[0]), dtype=bool)
    for name, column in zip(names, columns, strict=True):
        if column.type != TEXT or not same.any():
            return np.zeros_like(same)
        # Files joined end to end may each bring a byte-order mark.
        cells = pc.utf8_lower(pc.utf8_ltrim(column, "\ufeff"))
        same &= to_mask(pc.equal(cells, pc.utf8_lower(pa.scalar(name, TEXT))))
    return same


def _comments(columns: list[pa.Array], counts: np.ndarray) -> Mask:
    if len(columns) == 1 or columns[0].type != TEXT:
        return np.zeros(len(counts), dtype=bool)
    lone: Mask = counts == 1
    return lone & matches(columns[0], r"^(#+\s*[^#\d\s]\S* |# \D|//|[-+]{4,}$)")


def _footer(columns: list[pa.Array], kept: np.ndarray, counts: np.ndarray) -> list[int]:
    """Return the rows at the end that sum up or remark on the rows above."""
    footer: list[int] = []
    tail = [int(at) for at in kept[1:][-_MAX_FOOTER_ROWS:]]
    gaps = np.flatnonzero(counts[: kept.max(initial=0)] == 0)
    last_gap = int(gaps[-1]) if len(gaps) else len(counts)
    above = kept[kept < last_gap][-1000:]
    # Other footnotes must not make a footnote look like a usual value.
    usual = kept[counts[kept] >= min(2, len(columns))][:1000]
    for at in reversed(tail):
        row = _row(columns, at)
        # Unlabelled sums stand apart, under few columns, and lack what every patient starts with.
        unlabelled = (
            at > last_gap
            and len(above) > _MAX_FOOTER_ROWS
            and not row[0]
            and 2 * filled(row) < counts[above].min()
            and all(is_number(cell) for cell in row if cell)
            and not _is_blank(columns[0].take(above)).any()
        )
        is_summary = unlabelled or _is_labelled(row, columns, usual[usual < at])
        if not (is_summary or _is_sum(row, columns, kept[kept < at])):
            break
        footer.insert(0, at)
    return footer


def _is_sum(row: Row, columns: list[pa.Array], above: np.ndarray) -> bool:
    """Recognise Excel's AutoSum: a row with no id, whose every cell adds up the column above."""
    if row[0] or len(above) < 3 or _is_blank(columns[0])[above].any():
        return False
    adds_several = False
    for cell, column in zip(row, columns, strict=True):
        if not cell:
            continue
        if not is_number(cell):
            return False
        values = to_numbers(pd.Series(column.to_pandas()))
        total = to_numbers(pd.Series([cell]))[0]
        if not np.isclose(np.nansum(values[above]), total, rtol=1e-4, atol=0):
            return False
        adds_several |= (values[above] > 0).sum() > 2 and not (values[above] < 0).any()
    return bool(adds_several)


def _is_labelled(row: Row, columns: list[pa.Array], above: np.ndarray) -> bool:
    """Say whether a row starts with words that mark it as a total or a footnote."""
    position = next((at for at, cell in enumerate(row) if cell), None)
    if position is None or columns[position].type != TEXT or not len(above):
        return False
    label = row[position]
    others = [cell for cell in columns[position].take(above).to_pylist() if cell]
    numeric = 2 * sum(map(is_number, others)) > len(others)
    if label in others or (len(columns) == 1 and not numeric):
        return False
    if _SUMMARY.fullmatch(label):
        # "Total" and "Average" are also categories, but not of a column of numbers or of ids.
        is_id = len(others) > 2 and len(set(others)) == len(others)
        rest = [cell for cell in row[position + 1 :] if cell]
        sparse = filled(row) < min(filled(_row(columns, int(at))) for at in above[:5])
        plain = label.casefold() not in ("n", "max", "min", "sd") or numeric
        return plain and all(map(is_number, rest)) and (numeric or is_id or sparse)
    if _FOOTNOTE.match(label) and filled(row) == 1:
        return not any(map(_FOOTNOTE.match, others[:5]))
    return filled(row) == 1 and is_prose(label) and not any(" " in cell for cell in others[:5])
