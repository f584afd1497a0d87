"""Reading each cell by itself, under a decimal mark that is given and not inferred."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flame_common.tables.arrays import TEXT, encode, exact_text, unwrapped
from flame_common.tables.missing import MissingCodes
from flame_common.tables.numerals import FIRST_INEXACT, matches, read_numbers, unambiguous
from flame_common.tables.reading import DecimalMark

# As a number these lose nothing, unlike 0042, <8 or 12%, which may be a category's levels.
_PLAIN = r"^[+-]?((0|[1-9][0-9]*)([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def read_cells(
    texts: pa.Array, missing: MissingCodes, mark: DecimalMark | None, *, as_text: bool
) -> tuple[pa.Array, str]:
    """Return the column, with no cell left that could be two numbers, and a remark.

    Unless `as_text`, a plain number gets one spelling, and a column of those alone is float64.
    With no `mark`, all that is not missing stays as typed.
    """
    distinct, codes = encode(texts)
    distinct = unwrapped(distinct)
    distinct = pc.if_else(missing.among(distinct), None, distinct)
    readings, remark = read_numbers(distinct), ""
    if mark and (is_ambiguous := readings.is_ambiguous).any():
        typed = distinct.filter(is_ambiguous).to_pylist()
        settled = pa.array([unambiguous(text, mark) for text in typed], TEXT)
        distinct = pc.replace_with_mask(distinct, is_ambiguous, settled)
        readings = read_numbers(distinct)
        if mark == "comma" or "," in typed[0]:
            value = readings.values(".")[is_ambiguous][0]
            remark = f"'{typed[0]}' read as {value:g} (see `decimal`)"
    values = readings.values(".")
    absent = np.asarray(distinct.is_null()) | (missing.among_numbers(values) & ~readings.is_limit)
    if not as_text:
        is_plain = matches(distinct, _PLAIN) & (np.abs(values) < FIRST_INEXACT)
        if (is_plain | absent).all():
            return pa.array(values + 0.0, mask=absent).take(codes), remark  # with no -0.0
        spelt = pa.array(map(exact_text, values[is_plain].tolist()), TEXT)
        distinct = pc.replace_with_mask(distinct, is_plain, spelt)
    return pc.if_else(absent, None, distinct).take(codes), remark
