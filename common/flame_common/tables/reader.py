"""Opening a table, whose format is told by its first bytes and not by its extension."""

import gzip
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flame_common.errors import FlameError, suggest
from flame_common.tables.cells import Missing, RawTable, Table, clean
from flame_common.tables.delimited import decode, read_delimited
from flame_common.tables.workbook import read_workbook

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    path: Path,
    *,
    sheet: str | None = None,
    names: Sequence[str] = (),
    missing: Missing = (),
    as_text: Collection[str] = (),
    expect: Collection[str] = (),
) -> Table:
    """Read delimited text, gzipped or not, an Excel workbook or a Parquet file.

    Args:
        sheet: The sheet of a workbook. Other formats ignore it.
        names: Column names for a file with no header.
        missing: Codes for a missing value, beyond the usual ones.
        as_text: Columns to keep as typed even if they hold numbers, such as ids and labels.
        expect: Names that the caller will look for. They help to find the header and the sheet.
    """
    source = str(path)
    data = _read_bytes(path)
    if data.startswith(_PARQUET):
        raw = _read_parquet(source, data)
    elif data.startswith(_WORKBOOKS):
        raw = read_workbook(source, data, sheet=sheet, names=names, expect=expect)
    else:
        # Step by step, so that a large file is never in memory three times over.
        text = decode(source, data)
        del data
        data = text.strip("\ufeff\x1a").replace("\0", "").encode()
        del text
        raw = read_delimited(source, data, names=names, as_text=as_text, expect=expect)
    del data
    return clean(raw, missing=missing, as_text=as_text)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise FlameError(f"{path} is a folder. Give the path of a table in it.")
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(_GZIP) else data
    except FileNotFoundError:
        near = suggest(path.name, (other.name for other in path.parent.glob("*")))
        raise FlameError(f"{path} does not exist.{near or ' Check the path.'}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FlameError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None
    except OSError as error:
        raise FlameError(
            f"{path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None


def _read_parquet(source: str, data: bytes) -> RawTable:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        table.validate(full=True)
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
