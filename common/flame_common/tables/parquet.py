"""Parquet files, which are measured before their columns are unpacked."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flame_common.errors import FlameError
from flame_common.tables.cells import RawTable
from flame_common.tables.limits import check_shape, check_unpacked

_BATCH_ROWS = 256


def read_parquet(source: str, data: bytes) -> RawTable:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        check_shape(source, file.metadata.num_rows, file.metadata.num_columns)
        _check_size(source, data, file)
        table = file.read(use_threads=False)
        table.validate(full=True)
    except MemoryError:  # Arrow's is also an ArrowException, and the file may be sound
        raise
    except (pa.ArrowException, OSError, ValueError):
        raise FlameError(
            f"{source} is a damaged or incomplete Parquet file. Copy it again."
        ) from None
    # pandas stores an unnamed index under such a name. A named one is a column like any other.
    kept = [at for at, name in enumerate(table.column_names) if not name.startswith("__index_lev")]
    table = table.select(kept)
    if not table.num_rows or not kept:
        raise FlameError(f"{source} has no rows. Export the table again.")
    return RawTable(source, table.column_names, table.columns, [])


def _check_size(source: str, data: bytes, file: pq.ParquetFile) -> None:
    """The sizes that a file states count a value once, however many rows repeat it."""
    about = file.metadata
    groups = [about.row_group(at) for at in range(about.num_row_groups)]
    check_unpacked(source, len(data), sum(group.total_byte_size for group in groups))
    size, by_dictionary, by_prefix = 0, [], []
    for at in range(about.num_columns):
        column, chunks = file.schema.column(at), [group.column(at) for group in groups]
        # A byte for each cell, and its width where the type fixes one.
        size += sum(chunk.num_values for chunk in chunks) * max(column.length, 1)
        if column.physical_type == "BYTE_ARRAY":
            encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
            if "DELTA_BYTE_ARRAY" in encodings:
                by_prefix.append(column.path)
            elif "DELTA_LENGTH_BYTE_ARRAY" not in encodings:  # which repeats nothing
                by_dictionary.append(column.path)
    check_unpacked(source, len(data), size)

    packed = pq.ParquetFile(pa.BufferReader(data), read_dictionary=by_dictionary)
    for paths, rows in ((by_dictionary, max(about.num_rows, 1)), (by_prefix, _BATCH_ROWS)):
        for at in range(about.num_row_groups if paths else 0):
            for batch in packed.iter_batches(rows, [at], paths, use_threads=False):
                batch.validate(full=True)
                size += sum(map(_text_bytes, batch.columns))
                check_unpacked(source, len(data), size)


def _text_bytes(array: pa.Array) -> int:
    """Return the size of an array once each of its cells holds its own text."""
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if pa.types.is_dictionary(array.type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)
