"""Opening a table, whose format is told by its first bytes and not by its extension."""

import gzip
import io
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from flame_common.errors import FlameError, suggest
from flame_common.tables.cells import CleanTable, clean
from flame_common.tables.delimited import as_utf_8, read_delimited
from flame_common.tables.encoding import decode_by_line
from flame_common.tables.isolated import read_isolated
from flame_common.tables.limits import check_bytes, check_unpacked
from flame_common.tables.missing import Missing
from flame_common.tables.parquet import read_parquet
from flame_common.tables.reading import ORDINARY, Reading
from flame_common.tables.statistical import is_statistical, read_statistical
from flame_common.tables.unread import refuse_unread_formats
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
    as_codes: Collection[str] = (),
    encoding: str | None = None,
    blank: Mapping[str, str] | None = None,
    reading: Reading = ORDINARY,
) -> CleanTable:
    """Read delimited text, or a file of Excel, Parquet, SPSS, Stata or SAS, gzipped or not.

    Args:
        sheet: The sheet of a workbook. Other formats ignore it.
        names: Column names for a file with no header.
        missing: Codes for a missing value, beyond the usual ones.
        as_text: Columns to keep as typed even if they hold numbers, such as ids and labels.
        expect: Names that the caller will look for. They help to find the header and the sheet.
        as_codes: Columns to read by their codes even if the file has labels for them all.
        encoding: That of delimited text which is not Unicode.
        blank: The value that an empty cell stands for, by column.
        reading: What is not to be inferred from the cells.
    """
    source = str(path)
    try:
        data = _read_bytes(path)
        if data.startswith(_PARQUET):
            raw = read_parquet(source, data)
        elif data.startswith(_WORKBOOKS):
            raw = read_workbook(
                source, data, sheet=sheet, names=names, expect=expect, reading=reading
            )
        elif is_statistical(data):
            raw = read_statistical(source, data, isolating=reading.isolating)
        elif reading.isolating:
            refuse_unread_formats(source, data)
            raw = read_isolated(source, decode_by_line(data, encoding), names=names, expect=expect)
        else:
            refuse_unread_formats(source, data)
            data, notes = as_utf_8(source, data, encoding)
            # Only the text can tell an empty cell from "NA".
            typed = [*as_text, *(blank or ())]
            raw = read_delimited(
                source, data, names=names, as_text=typed, expect=expect, decimal=reading.decimal
            )
            raw.notes.extend(notes)
        del data
        return clean(
            raw, missing=missing, as_text=as_text, as_codes=as_codes, blank=blank, reading=reading
        )
    except MemoryError:
        raise FlameError(
            f"{source} does not fit in this machine's memory. "
            "Export only the rows and columns that the study needs."
        ) from None


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise FlameError(f"{path} is a folder. Give the path of a table in it.")
        check_bytes(str(path), path.stat().st_size)
        data = path.read_bytes()
        return _gunzip(str(path), data) if data.startswith(_GZIP) else data
    except FileNotFoundError:
        near = suggest(path.name, (other.name for other in path.parent.glob("*")))
        raise FlameError(f"{path} does not exist.{near or ' Check the path.'}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise FlameError(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None
    except OSError as error:
        raise FlameError(
            f"{path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None


def _gunzip(source: str, data: bytes) -> bytes:
    unpacked = io.BytesIO()
    with gzip.open(io.BytesIO(data)) as file:
        while unpacked.write(file.read(1 << 24)):
            check_unpacked(source, len(data), unpacked.tell())
    return unpacked.getvalue()
