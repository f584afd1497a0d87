"""Visits in order of patient and time, and what can be said of each patient from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import patient_keys, require_column
from flame_common.data.histories.times import Floats, read_times
from flame_common.errors import FlameError
from flame_common.study.histories import VisitSettings
from flame_common.system.terminal import counted
from flame_common.tables import find_columns, value_key

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
ROUNDING = 1e-9  # years; 68.1 - 66.1 must not come out as later than 2


@dataclass(frozen=True)
class Visits:
    source: str
    frame: pd.DataFrame  # a row for each visit, indexed by its position in the file
    patients: Indices  # numbered from 0 in the order of their ids, so ascending
    times: Floats  # in years, ascending within a patient
    # For visits given in several rows: in which columns they disagree, and another of the rows.
    conflicts: pd.DataFrame
    duplicate_rows: pd.Series
    notes: tuple[str, ...] = ()
    strict: bool = True  # otherwise no patient's rows are an error

    @classmethod
    def of(
        cls, source: str, rows: pd.DataFrame, id: str, settings: VisitSettings, *, strict: bool
    ) -> "Visits":
        """Rows with no time are left out. Unless `strict`, so is any row that cannot be read."""
        ids = require_column(rows, source, id, "the id")
        times = read_times(require_column(rows, source, settings.time or "", "the time"), settings)
        usable = ids.notna().to_numpy() & ~np.isnan(times.years)
        if strict or not usable.any():
            times.check(source, settings)
            if ids.hasnans:
                raise FlameError(
                    f"'{ids.name}' in {source} is empty in data row {ids.index[ids.isna()][0] + 1}."
                    " Give every visit its patient's id; if cells are merged, fill them down."
                )
        if not usable.any():
            raise FlameError(f"{source} has no row with a time in '{times.column.name}'.")
        patients = pd.factorize(patient_keys(ids[usable]), sort=True)[0]
        order = np.lexsort((times.years[usable], patients))
        at = np.flatnonzero(usable)[order]
        untimed = f"{counted(int((~usable).sum()), 'row')} with no time left out"
        visits = cls(
            source,
            rows.iloc[at],
            patients[order],
            times.years[at],
            pd.DataFrame(),
            pd.Series(),
            () if usable.all() else (untimed,),
            strict,
        )
        must_agree = strict and settings.duplicates == "stop"
        return visits._merged({str(ids.name), str(times.column.name)}, must_agree)

    def _merged(self, keys: set[str], must_agree: bool) -> "Visits":
        """Make one row of each visit. A value that its rows disagree on becomes missing."""
        repeats = np.append(False, (np.diff(self.patients) == 0) & (np.diff(self.times) == 0))
        if not repeats.any():
            return self
        shared = repeats | np.roll(repeats, -1)
        rows, starts = self.frame[shared], np.flatnonzero(~repeats[shared])
        merged, conflicts = self.frame[~repeats].copy(), {}
        for name, column in rows.items():
            agreed, conflicts[name] = _agreed(column, starts)
            if name not in keys:
                merged.loc[rows.index[starts], str(name)] = agreed.mask(conflicts[name]).array
        disputed = pd.DataFrame(conflicts, rows.index[starts]).drop(columns=list(keys))
        note = f"{counted(int(repeats.sum()), 'row')} merged into another of the same visit"
        return Visits(
            self.source,
            merged,
            self.patients[~repeats],
            self.times[~repeats],
            disputed if must_agree else pd.DataFrame(),
            pd.Series(rows.index[starts + 1], rows.index[starts]),
            (*self.notes, note),
            self.strict,
        )

    def check_duplicates(self, names: Iterable[str]) -> None:
        """Raise if two rows of one of these visits disagree in one of these columns."""
        conflicts = self.conflicts[self.conflicts.index.isin(self.frame.index)]
        for name in sorted(find_columns(conflicts.columns, names)):
            if conflicts[name].any():
                row = conflicts.index[conflicts[name]].min()
                other = self.duplicate_rows[row]
                raise FlameError(
                    f"Data rows {row + 1} and {other + 1} of {self.source} have the same "
                    f"id and time, but that visit's rows differ in '{name}'. Correct them, or set "
                    "visits.duplicates=blank to take such a value to be missing."
                )

    @cached_property
    def starts(self) -> Indices:
        """Where each patient's visits begin."""
        return np.flatnonzero(np.diff(self.patients, prepend=-1))

    @cached_property
    def counts(self) -> Indices:
        return np.diff(self.starts, append=len(self.patients))

    @cached_property
    def years(self) -> Floats:
        """Each visit's time since its patient's first."""
        return self.times - self.times[self.starts][self.patients]

    def take(self, chosen: Mask) -> "Visits":
        """Patients who are left with no visit go, and the others are numbered anew."""
        if chosen.all():
            return self
        patients = np.cumsum(np.diff(self.patients[chosen], prepend=-1) > 0) - 1
        return replace(self, frame=self.frame[chosen], patients=patients, times=self.times[chosen])

    def known_by(self, years: float) -> Mask:
        return self.years <= years + ROUNDING

    # Each of the following gives a value for each patient.

    def latest(self, chosen: Mask) -> Indices:
        """The position of the last chosen visit, or -1."""
        return np.maximum.reduceat(np.where(chosen, np.arange(len(chosen)), -1), self.starts)

    def least(self, values: Floats) -> Floats:
        return np.fmin.reduceat(values, self.starts)

    def greatest(self, values: Floats) -> Floats:
        return np.fmax.reduceat(values, self.starts)

    def last_values(self) -> pd.DataFrame:
        """Each column's last value that is not missing, indexed by the patient's last visit."""
        last = {
            name: _pick(column, self.latest(column.notna().to_numpy()))
            for name, column in self.frame.items()
        }
        return pd.DataFrame(last, self.frame.index[self.starts + self.counts - 1])

    def only_value(self, column: pd.Series) -> Any:
        """The value of a column that must not change from visit to visit. Unless `strict`, one
        that does is missing.
        """
        agreed, differs = _agreed(column, self.starts)
        if self.strict and differs.any():
            raise FlameError(
                f"'{column.name}' in {self.source} differs among the visits of the patient in data "
                f"row {column.index[self.starts[differs][0]] + 1}. Give each patient one value, "
                "and no two patients one id."
            )
        return agreed.mask(differs).array

    def trends(self, values: Floats) -> tuple[Floats, Floats]:
        """Last minus first value, and the least-squares slope per year. Both take two values."""
        seen = ~np.isnan(values)
        patients, years, values = self.patients[seen], self.years[seen], values[seen]

        def total(terms: Floats | None) -> Floats:
            return np.bincount(patients, terms, len(self.starts)).astype(np.float64)

        count = total(None)
        count[count < 2] = np.nan
        # Measured from the first value, what never changes has a slope of exactly zero.
        rise = values - values[np.searchsorted(patients, patients)]
        run = years - (total(years) / count)[patients]
        is_last = np.diff(patients, append=-1) != 0
        with np.errstate(invalid="ignore", divide="ignore"):
            slope = total(run * rise) / total(run * run)
        slope[~np.isfinite(slope)] = np.nan
        return np.where(np.isnan(count), np.nan, total(rise * is_last)), slope

    def carried_forward(self, column: pd.Series) -> pd.Series:
        """For each visit, the patient's latest value so far."""
        at = np.maximum.accumulate(np.where(column.notna(), np.arange(len(column)), -1))
        at[at < self.starts[self.patients]] = -1
        return pd.Series(_pick(column, at), column.index)


def _pick(column: pd.Series, at: Indices) -> Any:
    """The cells at some positions, with a missing value for -1."""
    return column.array.take(at, allow_fill=True)


def _agreed(column: pd.Series, starts: Indices) -> tuple[pd.Series, Mask]:
    """For runs of cells: a value of each, whatever their order, and whether another differs."""
    codes, distinct = pd.factorize(column, sort=True)
    same = np.arange(len(distinct))
    if column.dtype != np.float64:
        same = pd.factorize(np.array([value_key(value) for value in distinct], object))[0]
    keys = np.append(same, np.nan)[codes]
    differs = np.fmin.reduceat(keys, starts) < np.fmax.reduceat(keys, starts)
    return pd.Series(_pick(pd.Series(distinct), np.maximum.reduceat(codes, starts))), differs
