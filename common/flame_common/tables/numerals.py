"""Numbers as people write them: decimal commas, thousands, percent signs and assay limits."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flame_common.tables.reading import DecimalMark

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_SPACE = "[ \u00a0\u2009\u202f]"
_GAP = "[ \u00a0\u2009\u202f'’]"
_LIMIT = f"^(?:[<>]=?|[≤≥]){_SPACE}*"
_PERCENT = f"{_SPACE}*%$"
# As East Asian keyboards type them. Unicode's own folding would also turn 10² into 102.
_FULL_WIDTH = {ord(sign) + 0xFEE0: sign for sign in "0123456789.,+-<>=%"}
# From here on, float64 gives neighbouring whole numbers one value.
FIRST_INEXACT = 2.0**53
LONG_NUMBER = r"^-?\d{16,}$"
# "(1.5)" and "1.5-" may be negative, or may be flagged results.
ODD_NEGATIVE = r"^(?:\(\d+(?:[.,]\d+)*\)|\d+(?:[.,]\d+)*-)$"
ZERO_PADDED = r"^0\d+$"


def _pattern(decimal: str, thousands: str) -> str:
    lead = "[1-9][0-9]{0,2}"
    grouped = f"{lead}(?:[{thousands}][0-9]{{3}})+|{lead}(?:{_GAP}[0-9]{{3}})+"
    # ".5" is a common spelling, whereas ",5" is more likely a stray separator.
    bare = r"|\.[0-9]+" if decimal == "." else ""
    digits = f"(?:(?:{grouped}|[0-9]+)(?:[{decimal}][0-9]*)?{bare})(?:[eE][+-]?[0-9]+)?"
    return f"[+−–-]?(?:{digits}|[iI]nf(?:inity)?|INF)"


_WITH_POINT = _pattern(".", ",")
_WITH_COMMA = _pattern(",", ".")
_NUMBER = re.compile(f"(?:{_LIMIT})?(?:{_WITH_POINT}|{_WITH_COMMA})(?:{_PERCENT})?")


def is_number(cell: str) -> bool:
    """Say whether a stripped cell is a number or a limit under either decimal mark."""
    return _NUMBER.fullmatch(cell if cell.isascii() else cell.translate(_FULL_WIDTH)) is not None


def unambiguous(text: str, mark: DecimalMark) -> str:
    """Spell a number such as "1,100" so that it has one reading: as "1100" or as "1.1000"."""

    def spelt(found: re.Match[str]) -> str:
        separates_thousands = (mark, found[1]) in (("point", ","), ("comma", "."))
        return found[2] if separates_thousands else f".{found[2]}0"

    return re.sub(r"([.,])(\d{3})", spelt, text.translate(_FULL_WIDTH))


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Return where a regular expression is found; never in a null."""
    return to_mask(pc.match_substring_regex(texts, pattern))


def to_mask(flags: pa.Array) -> Mask:
    """Return Arrow booleans as NumPy's, with nulls false."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags, dtype=bool)


def may_be_rounded(numbers: pa.Array) -> bool:
    """Say whether any of the numbers is too large for float64 to keep its last digit."""
    ends = pc.min_max(numbers).as_py().values()
    return any(abs(end or 0) >= FIRST_INEXACT for end in ends)


@dataclass(frozen=True)
class Readings:
    """What each of some texts means under either decimal mark; NaN where it is no number."""

    with_point: Floats
    with_comma: Floats
    is_limit: Mask
    is_percent: Mask

    @property
    def is_number(self) -> Mask:
        return ~(np.isnan(self.with_point) & np.isnan(self.with_comma))

    @property
    def is_ambiguous(self) -> Mask:
        """Mark texts such as "1,234", which are a number either way but not the same one."""
        return (self.with_point < self.with_comma) | (self.with_point > self.with_comma)

    def shows(self, mark: str) -> Mask:
        """Mark the texts that are numbers only with this decimal mark."""
        no_point, no_comma = np.isnan(self.with_point), np.isnan(self.with_comma)
        return no_comma & ~no_point if mark == "." else no_point & ~no_comma

    @property
    def marks(self) -> set[str]:
        """Return the decimal marks shown by texts that can be read in only one way."""
        return {mark for mark in ".," if self.shows(mark).any()}

    def grouped(self, mark: str) -> Mask:
        """Mark the ambiguous texts that are in the thousands under this decimal mark."""
        return self.is_ambiguous & (np.abs(self.values(mark)) >= 1000)

    def doubtful(self, mark: str) -> Mask:
        """Mark those of `grouped` that would stand alone: one "1,02" does not make 1.010 a
        thousand and ten, whereas "987,5" does.
        """
        large = ~self.is_ambiguous & (np.abs(self.values(mark)) >= 100)
        if (large & self.shows(mark)).any() or large.sum() >= 3:
            return np.zeros_like(large)
        return self.grouped(mark)

    def values(self, mark: str) -> Floats:
        """Return the numbers, taking `mark` as the decimal mark where either would do."""
        first, second = self.with_point, self.with_comma
        if mark == ",":
            first, second = second, first
        return np.where(np.isnan(first), second, first)


def read_numbers(texts: pa.Array) -> Readings:
    """Read stripped texts as numbers. Arrow's parser rounds correctly, as Python's does."""
    if matches(texts, "[％-＞]").any():
        texts = pa.array([t and t.translate(_FULL_WIDTH) for t in texts.to_pylist()], texts.type)
    is_limit, is_percent = matches(texts, _LIMIT), to_mask(pc.ends_with(texts, "%"))
    if is_limit.any() or is_percent.any():
        texts = pc.replace_substring_regex(texts, f"{_LIMIT}|{_PERCENT}", "")
    return Readings(
        _parse(texts, _WITH_POINT, ","), _parse(texts, _WITH_COMMA, "."), is_limit, is_percent
    )


def read_plain_numbers(texts: pa.Array, mark: str) -> pa.Array | None:
    """Return texts as float64, or None unless each is null or a number with no more than `mark`."""
    if mark == ",":
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _parse(texts: pa.Array, pattern: str, thousands: str) -> Floats:
    values = np.full(len(texts), np.nan)
    fits = matches(texts, f"^{pattern}$")
    if fits.any():
        digits = texts.filter(fits)
        extras = f"[{thousands}]|{_GAP}"
        if matches(digits, f"{extras}|[−–]").any():
            digits = pc.replace_substring_regex(digits, extras, "")
            digits = pc.replace_substring_regex(digits, "[−–]", "-")
        digits = pc.replace_substring(digits, ",", ".")
        values[fits] = np.asarray(digits.cast(pa.float64()))
    return values


def to_numbers(column: pd.Series) -> Floats:
    """Return a column as float64, with NaN for each cell that is neither a number nor a limit."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    codes, distinct = pd.factorize(column.astype("str"))
    readings = read_numbers(pc.utf8_trim_whitespace(pa.array(distinct, pa.large_string())))
    mark, other = (",", ".") if readings.marks == {","} else (".", ",")
    values = readings.values(mark)
    if readings.marks:
        values = np.where(readings.doubtful(mark), readings.values(other), values)
    values[np.isinf(values)] = np.nan
    # A missing cell has code -1, which picks the appended NaN.
    return np.append(values, np.nan)[codes]
