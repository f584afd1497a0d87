"""Formats that are not read, so that their files are refused by name."""

import re

from flame_common.errors import FlameError

_EXPORT = "Export the table as CSV, Excel or Parquet."
_UNPACK = "Unpack it first; only gzip is read as it is."
# How each kind of file starts, what it is, and the remedy.
_FORMATS = (
    (rb"(?i)(\xef\xbb\xbf)?(\s|%[^\r\n]*+)*+@relation\s", "Weka's ARFF format", _EXPORT),
    (rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]", "R's data format", _EXPORT),
    (rb"ARROW1\0|FEA1", "the Feather or Arrow format", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "MATLAB's format", _EXPORT),
    (rb"\x89HDF\r\n", "the HDF5 format", _EXPORT),
    (rb"\x93NUMPY", "NumPy's format", _EXPORT),
    (rb"\x80[\x04\x05]\x95", "Python's pickle format", _EXPORT),
    (rb"\*\*COMPRESSED\*\* ", "SAS's CPORT format", _EXPORT),
    (rb"SQLite format 3\0", "SQLite's database format", _EXPORT),
    (rb"\0\x01\0\0Standard (Jet|ACE) DB", "Access's database format", _EXPORT),
    (rb"(MSH|FHS|BHS)\|\^~", "HL7's message format", _EXPORT),
    (rb"%PDF-\d", "the PDF format", _EXPORT),
    (rb"\{\\rtf", "the RTF format", _EXPORT),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a", "a compressed format", _UNPACK),
)


def refuse_unread_formats(source: str, data: bytes) -> None:
    for start, name, remedy in _FORMATS:
        if re.match(start, data):
            raise FlameError(f"{source} is in {name}, which FLAME does not read. {remedy}")
