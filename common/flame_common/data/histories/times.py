"""Reading the time of a visit as years: from a number, a date, or a code such as bl or m06.

Each cell is read on its own, so that no patient affects another's times.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import DATE
from flame_common.data.histories.events import PER_YEAR, event_number, event_years
from flame_common.errors import FlameError
from flame_common.study.histories import VisitSettings
from flame_common.tables import to_numbers
from flame_common.tables.arrays import cell_text
from flame_common.tables.dates import respell

Floats = NDArray[np.float64]

_YEAR_FIRST = r"\d{8}|\d{4}[-/.]\d\d?[-/.]\d\d?([ t].*)?"
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)( .*)?$"


@dataclass(frozen=True)
class Times:
    column: pd.Series
    years: Floats  # NaN where a cell is blank or cannot be read
    is_date: NDArray[np.bool_]
    is_numbered: NDArray[np.bool_]  # as visit_2 is, with no unit to make a time of it

    def check(self, source: str, settings: VisitSettings) -> None:
        """Raise, with the cell at fault, unless every time was read and all are on one scale."""
        is_read = ~np.isnan(self.years)
        if (unread := self.column.notna().to_numpy() & ~is_read).any():
            text = cell_text(self.column[unread].iloc[0])
            raise FlameError(f"{self._cell(source, unread)}. {_remedy(text, settings)}")
        if self.is_date.any() and (others := is_read & ~self.is_date).any():
            raise FlameError(f"{self._cell(source, others)}, among dates. Give it a date too.")
        if ((self.years > 0) & ~self.is_numbered).any():
            self.require_spans(source)

    def require_spans(self, source: str) -> None:
        """Raise if a visit has only a number, where the time between visits matters."""
        if self.is_numbered.any():
            raise FlameError(
                f"{self._cell(source, self.is_numbered)}, which does not say when that visit was. "
                "Name a column of dates as visits.time, or set visits.unit if visits are that far "
                "apart."
            )

    def _cell(self, source: str, rows: NDArray[np.bool_]) -> str:
        cells = self.column[rows]
        text, row = cell_text(cells.iloc[0]), cells.index[0] + 1
        return f"'{self.column.name}' in {source} has '{text}' in data row {row}"


def _remedy(text: str, settings: VisitSettings) -> str:
    if not np.isnan(to_numbers(pd.Series([text]))[0]):
        return "Say what such a number counts: set visits.unit to years, months, days or the like."
    if re.match(_YEAR_LAST, text) and not settings.date_order:
        return (
            "The dates do not show whether the day or the month comes first. Write them as "
            "2020-03-31, or set visits.date_order to dmy or mdy."
        )
    return (
        "That is no number, date or code such as bl or m06. Correct it, or list it under "
        "`missing` to leave such rows out."
    )


def with_date_order(settings: VisitSettings, columns: Iterable[pd.Series]) -> VisitSettings:
    """Settle the order of day and month if the dates allow just one, as 31/03/2020 does."""
    texts = [column.dropna().drop_duplicates() for column in columns if column.dtype != np.float64]
    if settings.date_order or not texts:
        return settings
    parts = _respelt(pd.concat(texts)).str.extract(_YEAR_LAST)
    day_first, month_first = ((pd.to_numeric(parts[at]) > 12).any() for at in (0, 2))
    if day_first == month_first:
        return settings
    return settings.model_copy(update={"date_order": "dmy" if day_first else "mdy"})


def read_times(column: pd.Series, settings: VisitSettings) -> Times:
    per_year = PER_YEAR[settings.unit] if settings.unit else np.nan
    if column.dtype == np.float64 and settings.unit:
        never = np.zeros(len(column), bool)
        return Times(column, to_numbers(column) / per_year, never, never)
    codes, distinct = pd.factorize(column)
    texts = pd.Series([cell_text(cell).casefold() for cell in distinct], dtype="str")
    years = np.fmax(to_numbers(texts) / per_year, texts.map(event_years).to_numpy(float))
    numbers = texts.map(event_number).to_numpy(float)
    years = np.fmax(years, numbers / per_year if settings.unit else numbers)
    is_numbered = np.append(~np.isnan(numbers) & (not settings.unit), False)
    dates = np.full(len(texts), np.nan)
    dates[np.isnan(years)] = _dates(texts[np.isnan(years)], settings.date_order)
    # A blank cell has the code -1, which picks what is appended.
    is_date = np.append(~np.isnan(dates), False)
    years = np.append(np.fmax(years, dates), np.nan)
    return Times(column, years[codes], is_date[codes], is_numbered[codes])


def without_nanoseconds(texts: pd.Series) -> pd.Series:
    """One cell with them would make pandas drop every other's date outside 1677 to 2262."""
    return texts.str.replace(r"(\d\d[.,]\d{6})\d+", r"\1", regex=True)


def _respelt(texts: pd.Series) -> pd.Series:
    return texts.map(respell).astype("str")


def _dates(texts: pd.Series, order: str | None) -> Floats:
    texts = _year_first(without_nanoseconds(_respelt(texts)), order)
    is_iso = texts.str.fullmatch(_YEAR_FIRST)
    dates = pd.to_datetime(
        texts.where(is_iso).str.upper(), format="ISO8601", errors="coerce", utc=True
    )
    # Slower and more willing to guess, so kept for what names a month or says am or pm.
    worded = texts[dates.isna() & texts.str.contains("[a-z]{2}")]
    worded = worded[worded.map(lambda text: bool(DATE.fullmatch(text))).astype(bool)]
    if len(worded):
        dates = dates.fillna(pd.to_datetime(worded, format="mixed", errors="coerce", utc=True))
    # Every year is laid out as a leap year, so that an anniversary is exactly a year on.
    day = dates.dt.day_of_year + (~dates.dt.is_leap_year & (dates.dt.month > 2))
    clock = (dates - dates.dt.normalize()).dt.total_seconds() / 86_400
    return np.asarray(dates.dt.year + (day - 1 + clock) / 366, np.float64)


def _year_first(texts: pd.Series, order: str | None) -> pd.Series:
    """Rewrite 31/03/2020 as 2020-03-31. Only dates with points are sure to start with the day."""
    first, mark, second, year, clock = (c for _, c in texts.str.extract(_YEAR_LAST).items())
    day, month = (second, first) if order == "mdy" else (first, second)
    century = pd.Series(np.where(to_numbers(year) < 69, "20", "19"), texts.index, "str")
    year = year.where(year.str.len() == 4, century + year)
    is_clear = (to_numbers(month) <= 12) & ((mark == ".") | bool(order))
    rewritten = year + "-" + month + "-" + day + clock.fillna("")
    return texts.mask(mark.notna(), rewritten.where(is_clear, ""))
