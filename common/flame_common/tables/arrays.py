"""Columns of any type as Arrow arrays of just two: float64 and text."""

import datetime
import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flame_common.tables.numerals import may_be_rounded

TEXT = pa.large_string()
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def cell_text(cell: object) -> str:
    """Spell a typed cell as a CSV file would. A missing cell is blank."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, float | np.floating):
        if not np.isfinite(cell):
            return ""
        return str(int(cell)) if cell.is_integer() else str(cell)
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    return str(cell)


def exact_text(cell: object) -> str:
    """As `cell_text`, but the number 1.234 is spelt 1.2340, which no decimal mark makes 1234."""
    text = cell_text(cell)
    is_number = isinstance(cell, float | np.floating | Decimal)
    return f"{text}0" if is_number and _LIKE_THOUSANDS.fullmatch(text) else text


def text_array(cells: Iterable[object], *, exact: bool = False) -> pa.Array:
    """Return cells of mixed types as text."""
    return pa.array(list(map(exact_text if exact else cell_text, cells)), TEXT)


def unwrapped(texts: pa.Array) -> pa.Array:
    """Exports write ="007" to keep Excel from dropping the zeros."""
    if not pc.any(pc.starts_with(texts, '="')).as_py():
        return texts
    return pc.replace_substring_regex(texts, r'^="\s*([^"]*?)\s*"$', r"\1")


def from_series(column: pd.Series, *, exact: bool = False) -> pa.Array:
    """Return a pandas column as an Arrow array, as text where Arrow has no one type for it."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(column.to_numpy())
    if column.dtype.kind in "biufM" or isinstance(column.dtype, pd.StringDtype):
        return pa.array(column, from_pandas=True)
    return text_array(column.to_numpy(dtype=object), exact=exact)


def float_or_text(array: pa.Array, *, as_text: bool, exact: bool = False) -> pa.Array:
    """Return numbers as float64, unless `as_text` or they are long ids, and all else as text."""
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    kind = array.type
    as_text = as_text or (pa.types.is_integer(kind) and may_be_rounded(array))
    if pa.types.is_float32(kind) or pa.types.is_float16(kind):
        # By way of its shortest spelling, a single-precision 0.1 becomes the CSV file's 0.1.
        array = array.cast(pa.float32()).cast(TEXT).cast(pa.float64())
    if not as_text and (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        return array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    if kind in (pa.string(), TEXT, pa.string_view()) or pa.types.is_integer(kind):
        return pc.utf8_trim_whitespace(array.cast(TEXT))
    if pa.types.is_nested(kind) or pa.types.is_null(kind) or isinstance(kind, pa.BaseExtensionType):
        return text_array(array.to_pylist())
    distinct, codes = encode(array)
    return text_array(map(_python_value, distinct), exact=exact).take(codes)


def _python_value(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except OverflowError:  # a date outside the years 1 to 9999
        return None


def encode(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the distinct values, a null among them, and each cell's position in those."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices
