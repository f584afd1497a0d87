"""The order of each patient's rows in a long export, and which row may see which.

A patient's own rows alone settle it.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import number_patients
from flame_common.data.exports.layout import Layout
from flame_common.data.histories.events import event_number, event_years
from flame_common.data.histories.times import Floats, without_nanoseconds
from flame_common.data.histories.visits import Indices, Mask
from flame_common.tables import to_numbers
from flame_common.tables.arrays import cell_text

_LAST_EVENT = re.compile(r"(se_)?(final|end.of|study.(end|exit)|close.?out|exit|eos)", re.I)


@dataclass(frozen=True)
class RowOrder:
    """Every array runs through the patients' rows from the earliest to the latest."""

    rows: Indices  # positions in the table
    patients: Indices
    events: Indices  # rising; each is one event of one patient
    instruments: Indices  # -1 outside a repeating instrument
    forms: Indices  # the last of REDCap's forms that has a status in the row
    dates: Floats  # the latest in the row
    is_loose: Mask  # the row may have been filled in long after the rows that follow it
    series: Indices  # the same for events whose names differ only in their numbers
    listed: Indices  # the event's place in the file; 0 if the patient's rows are clearly unsorted

    @classmethod
    def of(cls, table: pd.DataFrame, layout: Layout, site: str | None = None) -> "RowOrder":
        assert layout.record
        patients = _patients(table, layout.record, site)
        names = _column(table, layout.event)
        instruments = pd.factorize(_column(table, layout.instrument))[0]
        instances = np.nan_to_num(to_numbers(_column(table, layout.instance)))
        ranks = _event_ranks(names, patients)
        series = pd.factorize(names.astype("str").str.replace(r"[\d.]+", "", regex=True))[0]
        # Where a whole event repeats, each instance is an event of its own.
        rounds = np.where(instruments < 0, instances, 0)
        appearance = pd.factorize(patients * (len(table) + 1) + pd.factorize(names)[0] + 1)[0]
        dates = _latest_dates(table.drop(columns=list(layout.bookkeeping)))
        by_instance = pd.DataFrame({"event": appearance, "form": instruments, "date": dates})
        by_instance = by_instance.iloc[np.argsort(instances, kind="stable")]
        since = by_instance.groupby(["event", "form"])["date"].ffill().sort_index().fillna(-np.inf)
        keys = (patients, ranks, appearance, rounds, instruments >= 0, since.to_numpy(), instances)
        rows = np.lexsort(keys[::-1])

        is_new = np.diff(appearance[rows], prepend=-1) != 0
        events = np.cumsum(is_new | (np.diff(rounds[rows], prepend=0) != 0))
        listed = np.where(_is_unsorted(ranks, series, patients), 0, appearance)
        patients = patients[rows]
        is_first = events == events[np.searchsorted(patients, patients)]
        is_loose = (instruments[rows] >= 0) | ~is_first
        forms = np.full(len(table), -1)
        for form, status in enumerate(layout.statuses):
            forms[table[status].notna()] = form
        forms[forms < 0] = len(layout.statuses)
        return cls(
            rows,
            patients,
            events,
            instruments[rows],
            forms[rows],
            dates[rows],
            is_loose,
            series[rows],
            listed[rows],
        )

    def sources(self, gives: Mask, takes: Mask, form: int) -> Indices:
        """For each row, the row whose cell it shows: the latest known by then, or else its own.

        The masks and the result follow the table's order. `form` is the column's form.
        """
        own = np.arange(len(self.rows))
        latest = np.maximum.accumulate(np.where(gives[self.rows], own, -1))
        before = np.append(-1, latest[:-1])
        found, takers = own.copy(), np.flatnonzero(takes[self.rows])
        givers = before[takers]
        while len(takers):
            is_left = (givers >= 0) & (self.patients[givers] == self.patients[takers])
            takers, givers = takers[is_left], givers[is_left]
            is_known = self._is_known(givers, takers, form)
            found[takers[is_known]] = givers[is_known]
            takers, givers = takers[~is_known], before[givers[~is_known]]
        return np.asarray(self.rows[found][np.argsort(self.rows)])

    def _is_known(self, earlier: Indices, later: Indices, form: int) -> Mask:
        in_event = self.events[earlier] == self.events[later]
        given, needed = self.dates[earlier], self.dates[later]
        # Names of two series may count from two starts, as week 12 and a 30-day follow-up do.
        is_disputed = self.series[earlier] != self.series[later]
        is_disputed &= self.listed[earlier] > self.listed[later]
        rules = [
            (is_disputed, given < needed),
            (~in_event, ~(self.is_loose[earlier] & (given > needed))),
            # A form further on, such as the end of the study, is filled in after the repeats.
            (self.instruments[earlier] < 0, form <= self.forms[later]),
            (self.instruments[earlier] != self.instruments[later], given <= needed),
        ]
        return np.select([case for case, _ in rules], [known for _, known in rules], True)


def _column(table: pd.DataFrame, name: str | None) -> pd.Series:
    return table[name] if name else pd.Series(np.nan, table.index)


def _patients(table: pd.DataFrame, record: str, site: str | None) -> Indices:
    """Two hospitals in one file may have used the same id."""
    ids = number_patients(table[record])
    sites = pd.factorize(_column(table, site).groupby(ids).ffill().groupby(ids).bfill())[0]
    return pd.factorize(ids * (len(ids) + 1) + sites + 1)[0]


def _event_ranks(names: pd.Series, patients: Indices) -> Floats:
    """A number that orders a patient's events."""
    codes, distinct = pd.factorize(names)
    texts = pd.Series([*map(cell_text, distinct), ""], dtype="str")
    years = texts.map(event_years).to_numpy(float)[codes]
    counted = np.fmax(texts.map(event_number).to_numpy(float), to_numbers(texts))
    numbers = np.fmax(counted, _days(texts))[codes]
    # Visit 2 cannot be placed against month 6.
    has_times = pd.Series(years > 0).groupby(patients).transform("any").to_numpy()
    ranks = np.where(has_times, years, np.fmax(years, numbers))
    is_last = texts.map(lambda text: bool(_LAST_EVENT.match(text))).to_numpy(bool)[codes]
    ranks[is_last] = np.inf
    # Any other event stays behind the rows above it, since systems export events in their order.
    above = pd.Series(np.where(np.isnan(ranks), -np.inf, ranks)).groupby(patients).cummax()
    first_seen = above.groupby([patients, codes]).transform("first").to_numpy()
    return np.where(np.isnan(ranks), first_seen, ranks)


def _is_unsorted(ranks: Floats, series: Indices, patients: Indices) -> Mask:
    """Whether a row's patient has a baseline after a follow-up, or a series out of its order."""
    by_row = pd.Series(ranks)
    is_late_baseline = (by_row <= 0) & (by_row.groupby(patients).cummax() > 0)
    goes_back = by_row < by_row.groupby([patients, series]).cummax()
    return np.asarray((is_late_baseline | goes_back).groupby(patients).transform("any"))


def _days(texts: pd.Series) -> Floats:
    """Dates such as 2020-03-31, which is how REDCap exports them whatever the form shows."""
    if not (is_date := texts.str.match(r"\d{4}-\d\d-\d\d", na=False)).any():
        return np.full(len(texts), np.nan)
    texts = without_nanoseconds(texts)
    dates = pd.to_datetime(texts.where(is_date), format="ISO8601", errors="coerce", utc=True)
    return np.asarray((dates - pd.Timestamp("1970", tz="UTC")) / np.timedelta64(1, "D"), np.float64)


def _latest_dates(table: pd.DataFrame) -> NDArray[np.float64]:
    latest = np.full(len(table), np.nan)
    for _, column in table.select_dtypes(exclude="number").items():
        latest = np.fmax(latest, _days(column))
    return latest
