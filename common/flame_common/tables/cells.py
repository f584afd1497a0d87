"""Cell cleaning: which columns are numbers, and under which decimal mark."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flame_common.errors import FlameError
from flame_common.system.terminal import counted
from flame_common.tables.arrays import (
    TEXT,
    cell_text,
    encode,
    float_or_text,
    from_series,
    unwrapped,
)
from flame_common.tables.cellwise import read_cells
from flame_common.tables.keys import column_key, find_columns
from flame_common.tables.labels import Labels, with_labels
from flame_common.tables.missing import Missing, MissingCodes, codes_by_column
from flame_common.tables.numerals import (
    FIRST_INEXACT,
    LONG_NUMBER,
    ODD_NEGATIVE,
    ZERO_PADDED,
    Mask,
    Readings,
    matches,
    may_be_rounded,
    read_numbers,
    read_plain_numbers,
)
from flame_common.tables.reading import ORDINARY, Reading

_FIRST_CELLS = 100


@dataclass(frozen=True)
class CleanTable:
    """A frame of float64 and `str` columns, and phrases that say what was judged in reading it."""

    frame: pd.DataFrame
    notes: tuple[str, ...]


@dataclass(frozen=True)
class RawTable:
    """A table's columns, found but not yet cleaned."""

    source: str
    names: list[str]
    columns: list[pa.Array]
    notes: list[str]
    separator: str = ""  # blank unless read from text
    mark: str = ""  # the decimal mark, where plain numbers may be taken at face value
    labels: Mapping[str, Labels] = field(default_factory=dict)


def clean_frame(
    frame: pd.DataFrame,
    *,
    missing: Missing = (),
    as_text: Collection[str] = (),
    blank: Mapping[str, str] | None = None,
    reading: Reading = ORDINARY,
) -> CleanTable:
    """Clean the cells of a frame as `read_table` does. Every row keeps its position."""
    names = [cell_text(name) for name in frame.columns]
    columns = [from_series(column, exact=bool(reading.mark)) for _, column in frame.items()]
    if not columns:
        return CleanTable(pd.DataFrame(index=pd.RangeIndex(len(frame))), ())
    raw = RawTable("The table", names, columns, [])
    return clean(raw, missing=missing, as_text=as_text, blank=blank, reading=reading)


def clean(
    raw: RawTable,
    *,
    missing: Missing,
    as_text: Collection[str],
    as_codes: Collection[str] = (),
    blank: Mapping[str, str] | None = None,
    reading: Reading = ORDINARY,
) -> CleanTable:
    """Mark missing cells and give each column its type."""
    notes = list(raw.notes)
    columns: dict[str, pa.Array | _Written] = {}
    arrays = _by_name(raw, notes, isolating=reading.isolating)
    exact = bool(reading.mark)
    for given, value in (blank or {}).items():
        for name in find_columns(arrays, [given]):
            texts = float_or_text(arrays[name], as_text=True, exact=exact).fill_null("")
            arrays[name] = pc.if_else(pc.equal(texts, ""), pa.scalar(value, TEXT), texts)
            notes.append(f"'{name}': empty cells read as '{value}'")
    codes = codes_by_column(arrays, missing)
    text_names = find_columns(arrays, as_text)
    ids = find_columns(text_names, reading.ids)
    labelled = raw.labels.keys() - find_columns(arrays, as_codes).difference(text_names)
    for name, array in arrays.items():
        keep_text = name in text_names
        if name in labelled:
            array, remark = with_labels(
                array, raw.labels[name], codes[name], as_text=keep_text, reading=reading
            )
            notes += [f"'{name}': {remark}"] if remark else []
        elif raw.mark and array.type == TEXT and not keep_text:
            array = _plain_or_text(array, codes[name], raw.mark)
        mark = None if name in ids else reading.mark
        array = float_or_text(array, as_text=keep_text, exact=bool(mark))
        if reading.mark and array.type == TEXT:
            array, remark = read_cells(array, codes[name], mark, as_text=keep_text)
            notes += [f"'{name}': {remark}"] if remark else []
        is_open = array.type == TEXT and not reading.isolating
        columns[name] = _sort_text(array, codes[name], keep_text) if is_open else array
        if not keep_text and (example := _odd_negative(columns[name])):
            notes.append(f"'{name}': kept as text for '{example}'; write a negative number as -1.5")

    written = {name: column for name, column in columns.items() if isinstance(column, _Written)}
    marks = _decimal_marks(list(columns.values()), raw.mark) if written else Counter()
    if raw.mark == "," or any("," in column.readings.marks for column in written.values()):
        notes.append("decimal commas")
    for name, column in written.items():
        if not reading.mark:
            _refuse_mixed_marks(raw.source, name, column)
        shown = _choose_mark(raw, name, column, marks)
        columns[name] = pa.array(column.readings.values(shown)).take(column.codes)
        notes += _remarks(name, column, shown)
        if raw.separator == ";" and not marks and column.readings.is_ambiguous.any():
            notes.append(f"'{name}': points read as decimal marks, not as thousands separators")
    return CleanTable(_assemble(columns, codes), tuple(notes))


@dataclass(frozen=True)
class _Written:
    """A column of numbers whose values may depend on the decimal mark of the whole table."""

    distinct: pa.Array
    codes: pa.Array
    readings: Readings

    def count(self, among: Mask) -> int:
        """Return how many cells hold one of the marked distinct texts."""
        return int(among[np.asarray(self.codes)].sum())

    def first(self, among: Mask) -> str:
        row = int(among[np.asarray(self.codes)].argmax())
        return f"'{self.distinct[self.codes[row].as_py()].as_py()}' in data row {row + 1}"


def _plain_or_text(texts: pa.Array, missing: MissingCodes, mark: str) -> pa.Array:
    """Return a column of plain numbers as float64, which is far quicker than judging each."""
    if matches(texts[:_FIRST_CELLS], ZERO_PADDED).any():
        return texts
    # Arrow goes on after a cell that fails, and slowly, so it is tried on a few first.
    for cells in (texts[:_FIRST_CELLS], texts):
        numbers = read_plain_numbers(pc.if_else(missing.among(cells), None, cells), mark)
        if numbers is None or may_be_rounded(numbers):
            return texts
    return numbers


def _sort_text(array: pa.Array, missing: MissingCodes, keep_text: bool) -> "pa.Array | _Written":
    """Return the column as text with nulls, or as written numbers if it holds nothing else."""
    distinct, codes = encode(array)
    distinct = unwrapped(distinct)
    absent = missing.among(distinct)
    if not keep_text or len(missing.numbers):
        distinct = pc.if_else(absent, None, distinct)
        readings = read_numbers(distinct)
        absent = absent | (missing.among_numbers(readings.values(".")) & ~readings.is_limit)
        # Limits with no plain number among them, such as "<30" and ">30", are categories.
        only_limits = not absent.all() and (readings.is_limit | absent).all()
        # As float64, long ids that differ only in their last digits would be one.
        is_long = matches(distinct, LONG_NUMBER) & (np.abs(readings.with_point) >= FIRST_INEXACT)
        are_ids = (is_long & ~absent).sum() > 1
        if not (keep_text or only_limits or are_ids) and (readings.is_number | absent).all():
            return _Written(distinct, codes, readings)
    return pc.if_else(absent, None, distinct).take(codes)


def _odd_negative(column: "pa.Array | _Written") -> str | None:
    """Find "(1.5)" or "1.5-", which may be negative or may be a flagged result."""
    if isinstance(column, _Written) or column.type != TEXT:
        return None
    first = column[:_FIRST_CELLS]
    odd = first.filter(matches(first, ODD_NEGATIVE))
    return str(odd[0].as_py()) if len(odd) else None


def _decimal_marks(columns: Sequence["pa.Array | _Written"], parsed_with: str) -> Counter[str]:
    """Return the decimal marks that the table's numeric columns show, and in how many cells."""
    marks: Counter[str] = Counter()
    for column in columns:
        if isinstance(column, _Written):
            marks.update({m: column.count(column.readings.shows(m)) for m in column.readings.marks})
    parsed = (c for c in columns if not isinstance(c, _Written) and c.type != TEXT)
    # A workbook's own numbers say nothing about how people type in its text cells.
    fractions = sum(pc.sum(pc.not_equal(c, pc.floor(c))).as_py() or 0 for c in parsed)
    if parsed_with == "," or (parsed_with and fractions):
        marks[parsed_with] += max(fractions, 1)
    return marks


def _refuse_mixed_marks(source: str, name: str, column: _Written) -> None:
    readings = column.readings
    if not readings.marks:
        return
    points = readings.shows(".") | (readings.doubtful(",") & ("," in readings.marks))
    commas = readings.shows(",") | (readings.doubtful(".") & ("." in readings.marks))
    if points.any() and commas.any():
        rare, usual = sorted((commas, points), key=column.count)
        raise FlameError(
            f"{source}: column '{name}' mixes decimal marks, with {column.first(rare)} but "
            f"{column.first(usual)}. Write its numbers with one decimal mark and no thousands "
            "separators, or name the mark with the key `decimal`."
        )


def _choose_mark(raw: RawTable, name: str, column: _Written, table_marks: Counter[str]) -> str:
    """Settle "1,234" and "1.234" by the column's other cells, or else by the other columns."""
    readings = column.readings
    if not readings.is_ambiguous.any():
        return "."
    examples = column.distinct.filter(readings.is_ambiguous)
    with_comma = examples.filter(pc.match_substring(examples, ","))
    if not len(with_comma) and not raw.separator and "," not in readings.marks:
        return "."
    marks = readings.marks or set(table_marks)
    if len(marks) == 1:
        (mark,) = marks
        # A slip or two in another column must not multiply this one by a thousand.
        if readings.marks or column.count(readings.doubtful(mark)) <= 10 * table_marks[mark]:
            return mark
    if not readings.marks and (raw.separator == "," or not (marks or len(with_comma))):
        return "."
    example = (with_comma if len(with_comma) else examples)[0].as_py()
    raise FlameError(
        f"{raw.source}: in column '{name}', '{example}' could have a decimal mark or a thousands "
        "separator. Save the numbers with decimal points and no thousands separators, or name "
        "the mark with the key `decimal`."
    )


def _remarks(name: str, column: _Written, mark: str) -> list[str]:
    readings, remarks = column.readings, []
    if readings.is_limit.any():
        count = column.count(readings.is_limit)
        example = column.distinct[int(readings.is_limit.argmax())].as_py()
        remarks.append(f"{counted(count, 'limit')} such as '{example}' read as the limit")
    if readings.is_percent.any():
        remarks.append("percent signs dropped")
    if len(padded := column.distinct.filter(matches(column.distinct, ZERO_PADDED))):
        code = padded[0].as_py()
        remarks.append(f"'{code}' read as a number (list codes under `categorical`)")
    values = readings.values(mark)
    grouped = readings.grouped(mark)
    if grouped.any():
        at = int(grouped.argmax())
        remarks.append(f"'{column.distinct[at].as_py()}' read as {values[at]:.0f}")
    return [f"'{name}': {remark}" for remark in remarks]


def _by_name(raw: RawTable, notes: list[str], *, isolating: bool) -> dict[str, pa.Array]:
    """Name the unnamed columns and drop exact repeats of a column."""
    columns: dict[str, pa.Array] = {}
    first: dict[str, int] = {}
    for position, (typed, array) in enumerate(zip(raw.names, raw.columns, strict=True)):
        name = typed.strip() or f"Unnamed: {position}"
        earlier = first.setdefault(column_key(name), position)
        if earlier == position:
            columns[name] = array
            continue
        if isolating:
            notes.append(f"'{name}': second column skipped")
            continue
        one, other = (float_or_text(a, as_text=True) for a in (raw.columns[earlier], array))
        if one.fill_null("").to_pylist() != other.fill_null("").to_pylist():
            raise FlameError(
                f"{raw.source}: columns {earlier + 1} and {position + 1} are both named '{name}' "
                "(case and spacing aside) but hold different values. Rename or remove one."
            )
        notes.append(f"'{name}': identical second column skipped")
    return columns


def _assemble(columns: dict[str, pa.Array], missing: Mapping[str, MissingCodes]) -> pd.DataFrame:
    """Put the numbers in one block, since pandas is slow on thousands of separate columns."""
    index = pd.RangeIndex(len(next(iter(columns.values()))))
    texts = {name: pd.array(a, dtype="str") for name, a in columns.items() if a.type == TEXT}
    numeric = [name for name in columns if name not in texts]
    block = np.empty((len(numeric), len(index)))
    for values, name in zip(block, numeric, strict=True):
        values[:] = columns[name].to_numpy(zero_copy_only=False)
        values[np.isinf(values)] = np.nan
        for code in missing[name].numbers:
            values[values == code] = np.nan
    frame = pd.DataFrame(block.T, index, pd.Index(numeric, dtype="str"), copy=False)
    if not texts:
        return frame
    return pd.concat([frame, pd.DataFrame(texts, index)], axis=1)[list(columns)]
