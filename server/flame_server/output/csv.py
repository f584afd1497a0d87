"""Writing CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from flame_common.system.files import write_atomically

# Where a cell starts, which for a spreadsheet in many countries is also after a semicolon.
_RISKY = r"(?:^|;)[-+=@\t]|\r"
_FORMULA = r"(?:^|(?<=;))(?![-+]\d+(\.\d+)?$)(?=[=@\t\r]|[-+][\s\S])"


def _defuse(texts: pd.Series) -> pd.Series:
    risky = texts.str.contains(_RISKY, na=False)
    safe = texts[risky].astype(object).str.replace(_FORMULA, "'", regex=True)
    # Python 3.11 would not quote a lone carriage return, and what follows would start a row.
    return texts.mask(risky, safe.str.replace(r"\r\n?", "\n", regex=True))


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Text that would run as a formula gets a leading apostrophe; a signed number does not."""
    frame = frame.reset_index(drop=True)
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else _defuse(column.astype("str"))
        for _, column in frame.items()
    ]
    names = list(_defuse(pd.Series(frame.columns, dtype="str")))
    text = pd.concat(columns, axis=1).to_csv(header=names, index=False, lineterminator="\n")
    write_atomically(path, text.encode())


def spreadsheet_of(rows: Iterable[Sequence[str]]) -> bytes:
    """Of cells that are each one line of text. Excel takes a file for UTF-8 only with the mark."""
    text = io.StringIO()
    safe = ([re.sub(_FORMULA, "'", cell) for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue().encode("utf-8-sig", errors="replace")
