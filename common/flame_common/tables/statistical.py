"""The files of SPSS, Stata and SAS, which ReadStat reads."""

import io
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa

from flame_common.errors import FlameError
from flame_common.system.terminal import counted
from flame_common.tables.arrays import from_series
from flame_common.tables.cells import RawTable
from flame_common.tables.limits import check_shape

# How each kind of file starts, the program that writes it, and pyreadstat's function for it.
_FORMATS = (
    (rb"\$FL[23]", "SPSS", "read_sav"),
    (rb"(?s).{0,200}ASCII SPSS PORT FILE", "SPSS", "read_por"),
    (rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "Stata", "read_dta"),
    (rb"\0{12}\xc2\xea\x81\x60", "SAS", "read_sas7bdat"),
    (rb"HEADER RECORD\*{7}LIB", "SAS", "read_xport"),
)
# Display formats of dates, beyond those that pyreadstat knows. Others would come out as counts of
# days or seconds since 1960 or 1582, and pass for measurements.
_DATE = re.compile(r"%-?t?d|MONYY|YYMON|WORDDAT|NLDATE|JULIAN|MOYR|QYR|WKYR")
_DATE_AND_TIME = re.compile(r"%-?t[cC]|NLDATM(?!T)")
_TRY_SPSS = (
    "import io, sys, pyreadstat;"
    "getattr(pyreadstat, sys.argv[1])(io.BytesIO(sys.stdin.buffer.read()), metadataonly=True, "
    "output_format='dict')"
)


def is_statistical(data: bytes) -> bool:
    return any(re.match(start, data) for start, _, _ in _FORMATS)


def read_statistical(source: str, data: bytes, *, isolating: bool = False) -> RawTable:
    """Read the values and their labels. Whatever the file declares to be missing is missing."""
    import pyreadstat  # few tables need it

    program, function = next(rest for start, *rest in _FORMATS if re.match(start, data))
    read = getattr(pyreadstat, function)
    if program == "SPSS" and _crashes_the_library(function, data):
        raise _damaged(source, program, "its list of variables cannot be read")
    try:
        with warnings.catch_warnings(action="ignore"):
            _, about = read(io.BytesIO(data), metadataonly=True, output_format="dict")
            check_shape(source, about.number_rows or 0, len(about.column_names))
            shown = {shown or "" for shown in about.original_variable_types.values()}

            def read_rows(start: int, count: int) -> pd.DataFrame:
                rows: pd.DataFrame = read(
                    io.BytesIO(data),
                    extra_date_formats=list(filter(_DATE.match, shown)),
                    extra_datetime_formats=list(filter(_DATE_AND_TIME.match, shown)),
                    row_offset=start,
                    row_limit=count,
                )[0]
                return rows

            stated = about.number_rows if isolating else None
            frame = _readable_rows(read_rows, 0, stated) if stated else read_rows(0, 0)
    except UnicodeError:
        raise FlameError(
            f"{source} holds text in an encoding that the file does not state. "
            f"Save it again from {program} in UTF-8, or as CSV."
        ) from None
    except OverflowError:
        raise FlameError(
            f"{source} holds a date outside the years 1 to 9999. Correct it in {program}."
        ) from None
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise _damaged(source, program, str(error)) from None
    if frame.empty:
        raise FlameError(f"{source} has no rows. Export the table again.")
    check_shape(source, *frame.shape)  # a SAS transport file does not state its length
    if not all(about.column_names):
        raise _damaged(source, program, "a variable has no name")
    columns = [_column(frame[name], about.readstat_variable_types[name]) for name in frame]
    labels = {
        name: _of_values(of, about.readstat_variable_types[name])
        for name, of in about.variable_value_labels.items()
    }
    lost = stated - len(frame) if stated else 0
    notes = [f"{counted(lost, 'unreadable row')} left out"] if lost else []
    return RawTable(source, list(frame.columns), columns, notes, labels=labels)


def _readable_rows(
    read: Callable[[int, int], pd.DataFrame], start: int, count: int
) -> pd.DataFrame:
    """One impossible date or broken character fails a whole reading, so its row is searched for."""
    import pyreadstat

    try:
        return read(start, count)
    except (OverflowError, UnicodeError):
        pass
    except pyreadstat.ReadstatError as error:
        if "encoding" not in str(error):
            raise
    if count == 1:
        return pd.DataFrame()
    half = count // 2
    parts = _readable_rows(read, start, half), _readable_rows(read, start + half, count - half)
    return pd.concat(parts, ignore_index=True)


def _crashes_the_library(function: str, data: bytes) -> bool:
    """A damaged list of variables can end the process with no word, so another tries it first."""
    command = [sys.executable, "-P", "-c", _TRY_SPSS, function]
    tried = subprocess.run(command, input=data, capture_output=True)
    # 1 is an exception, which the real reading explains. The built flame-client has no Python to
    # start, and gives 2.
    return tried.returncode not in (0, 1, 2)


def _damaged(source: str, program: str, cause: str) -> FlameError:
    return FlameError(
        f"{source} is a damaged or incomplete {program} file ({cause}). "
        "Copy it again, or save the table as CSV."
    )


def _column(column: pd.Series, stored_as: str) -> pa.Array:
    # Integers with missing values come as objects, and Stata's single precision comes widened.
    column = column.infer_objects()
    is_single = stored_as == "float" and column.dtype.kind == "f"
    return from_series(column.astype("float32") if is_single else column)


def _of_values(labels: dict[Any, str], stored_as: str) -> dict[Any, str]:
    """Leave out the labels of tagged missing values such as .a, which no cell holds."""
    is_text = stored_as == "string"
    return {code: label for code, label in labels.items() if isinstance(code, str) == is_text}
