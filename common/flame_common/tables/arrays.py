"""Columns of any type as Arrow arrays of just two: float64 and text."""

import datetime
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flame_common.tables.numerals import may_be_rounded

TEXT = pa.large_string()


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


def text_array(cells: Iterable[object]) -> pa.Array:
    """Return cells of mixed types as text."""
    return pa.array([cell_text(cell) for cell in cells], TEXT)


def from_series(column: pd.Series) -> pa.Array:
    """Return a pandas column as an Arrow array, as text where Arrow has no one type for it."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(column.to_numpy())
    if column.dtype.kind in "biufM" or isinstance(column.dtype, pd.StringDtype):
        return pa.array(column, from_pandas=True)
    return text_array(column.to_numpy(dtype=object))


def float_or_text(array: pa.Array, *, as_text: bool) -> pa.Array:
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
    return text_array(distinct.to_pylist()).take(codes)


def encode(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the distinct values, a null among them, and each cell's position in those."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    encoded = array.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices
