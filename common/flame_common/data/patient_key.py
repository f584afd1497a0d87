"""Finding the column that says which rows are one patient's."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flame_common.data.columns import (
    Kind,
    holds_dates,
    is_countable,
    is_named_like_patients,
    judge_name,
    numbers_patients,
    patient_keys,
    require_column,
)
from flame_common.data.exports.layout import layout_of, letters
from flame_common.data.repeats import FEWEST_GROUPS, Cells, Indices, Signs, signs_of
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.tables import find_columns

# In a wide table the key and what describes the patient stand at either end, or are text.
_FIRST_COLUMNS, _LAST_COLUMNS, _TEXT_COLUMNS = 100, 30, 50
_UNCLEAR = re.compile(r"e?id$|(id)?case")  # these may number rows or admissions


class UncertainKeyError(FlameError):
    def __init__(self, source: str, name: str) -> None:
        super().__init__(
            f"Rows of {source} that share a value of '{name}' look like one patient's. Name the "
            f"column that identifies patients with --id (perhaps --id '{name}'), or give --id none "
            "if every row is a different patient."
        )


@dataclass(frozen=True)
class PatientKey:
    name: str | None = None  # None: every row is its own patient
    is_merged: bool = False  # the id stands only in each patient's first row
    is_found: bool = False  # by what it holds, and not by its header or the study
    doubt: str | None = None  # a column that may be the key, which only the user can settle

    def filled(self, rows: pd.DataFrame) -> pd.DataFrame:
        if not (self.name and self.is_merged):
            return rows
        return rows.assign(**{self.name: rows[self.name].ffill()})

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.is_found:
            notes.append(f"rows that share a '{self.name}' taken as one patient's (see --id)")
        if self.is_merged:
            notes.append(f"an empty '{self.name}' taken to repeat the one above")
        return tuple(notes)


def declared_key(rows: pd.DataFrame, source: str, settings: CohortSettings) -> PatientKey:
    """The key that the study or a header names. Beside a visit's id, the patient's is the one that
    repeats, whichever the study names.
    """
    if settings.isolates_patients:
        return _key_by_header(rows, source, settings)
    if settings.rows_are_patients:
        return PatientKey()
    target = find_columns(rows.columns, [settings.target])
    likely = [
        name
        for name in rows.columns
        if is_named_like_patients(name)
        and name not in target
        and numbers_patients(rows[name].dropna())
    ]
    layout = layout_of(rows.columns)
    if (record := layout.record) and layout.bookkeeping:
        # Another id, such as a hospital number, counts only if it joins whole records.
        by_record = rows.groupby(record)
        whole = (name for name in likely if not rows[name].hasnans)
        likely = [record, *(name for name in whole if by_record[name].nunique().eq(1).all())]
    if settings.id_column:
        named = str(require_column(rows, source, settings.id_column, "the id").name)
        # Another column takes the named one's place only if it keeps each id's rows together.
        by_id = rows.groupby(named)
        likely = [named, *(name for name in likely if by_id[name].nunique().eq(1).all())]
    return PatientKey(min(likely, key=lambda name: rows[name].nunique(), default=None))


def _key_by_header(rows: pd.DataFrame, source: str, settings: CohortSettings) -> PatientKey:
    """A site's privacy budget is spent by the patient, whatever the study says. So a header that
    clearly names patients comes before a study's id that does not.
    """
    named = []
    if settings.id_column:
        named = [str(require_column(rows, source, settings.id_column, "the id").name)]
    target = find_columns(rows.columns, [settings.target])
    likely = [name for name in rows.columns if is_named_like_patients(name) and name not in target]
    clear = [name for name in likely if not _UNCLEAR.match(letters(name))]
    layout = layout_of(rows.columns)
    record = [layout.record] if layout.record and layout.bookkeeping else []
    # `case` alone is more often a flag.
    unclear = [name for name in likely if letters(name) != "case"]
    ranked = [*(name for name in named if name in clear), *record, *clear, *named, *unclear]
    return PatientKey(next(iter(ranked), None))


def key_of_visits(rows: pd.DataFrame, source: str, settings: CohortSettings) -> str:
    """The id of a table of visits whose study names none."""
    key = declared_key(rows, source, settings)
    if not (key.name or settings.isolates_patients):
        key = find_key(rows, source, settings)
    if not key.name:
        raise FlameError(
            f"visits.time needs the column of the patient's id, and {source} shows none for "
            "certain. Name it with --id."
        )
    return key.name


def find_key(rows: pd.DataFrame, source: str, settings: CohortSettings) -> PatientKey:
    """The declared key, or else the one that the rows show."""
    declared = declared_key(rows, source, settings)
    if settings.rows_are_patients:
        return declared
    if declared.name:
        ids = rows[declared.name]
        if _may_be_merged(ids) and _is_merged(rows, declared.name):
            return PatientKey(declared.name, is_merged=True)
        if settings.id or patient_keys(ids).nunique() < ids.count():
            return declared
    roles = filter(None, (settings.target, settings.split.column, settings.site_column))
    candidates = list(_candidates(rows, find_columns(rows.columns, roles)))
    sure = [candidate for candidate in candidates if candidate.is_sure]
    # A header that calls every row another patient is right if the groups are families or wards.
    if sure and not declared.name:
        best = max(sure, key=lambda candidate: candidate.rank)
        # An admission's number shows every sign that its patient's does.
        best = min((c for c in sure if c.contains(best)), key=lambda c: (c.n_groups, c is not best))
        return PatientKey(best.name, best.is_merged, is_found=True)
    if declared.name:  # weak signs do not outweigh a header
        candidates = [c for c in candidates if c.is_sure or c.signs.has_counter]
    if not candidates:
        return declared
    return PatientKey(declared.name, doubt=max(sure or candidates, key=lambda c: c.rank).name)


@dataclass(frozen=True)
class _Candidate:
    name: str
    groups: Indices
    signs: Signs
    is_merged: bool
    is_named_like_id: bool
    is_written_like_id: bool

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def n_signs(self) -> int:
        signs = self.signs
        others = (signs.is_together, signs.has_counter, signs.is_alike, self.is_named_like_id)
        return min(signs.fixed, 3) + sum(others)

    @property
    def is_possible(self) -> bool:
        signs = self.signs
        if not signs.is_small:  # hourly readings, or else a hospital's patients
            return self.n_signs >= (3 if signs.has_counter else 4)
        is_one_of_many = self.is_written_like_id and signs.fixed > 0 and self.n_groups >= 100
        return self.n_signs >= 2 or signs.has_counter or is_one_of_many

    @property
    def is_sure(self) -> bool:
        looks_like_id = self.is_named_like_id or self.is_written_like_id
        return looks_like_id and self.signs.is_small and self.signs.fixed > 0 and self.n_signs >= 3

    @property
    def rank(self) -> tuple[int, int]:
        return self.n_signs + self.is_written_like_id, self.signs.fixed

    def contains(self, other: "_Candidate") -> bool:
        """Whether each of the other's groups lies within one of these."""
        outer = np.empty(other.n_groups + 1, np.intp)
        outer[other.groups] = self.groups
        is_inside = (outer[other.groups] == self.groups) & (self.groups >= 0)
        return bool(is_inside[other.groups >= 0].all())


def _candidates(rows: pd.DataFrame, roles: Collection[str]) -> Iterator[_Candidate]:
    cells = _cells(rows)
    for name in cells:
        column = rows[name]
        if name in roles or not is_countable(column):
            continue
        is_merged = _may_be_merged(column)
        groups, distinct = pd.factorize(cells[name], sort=True)
        if is_merged:
            groups = _filled_groups(column)
        signs = signs_of(groups, [other for own, other in cells.items() if own != name])
        if not signs:
            continue
        is_named = judge_name(name) is Kind.IDENTIFIER
        is_written = column.dtype != np.float64 or _look_issued(cells[name], distinct)
        candidate = _Candidate(name, groups, signs, is_merged, is_named, is_written)
        if candidate.is_possible and not holds_dates(name, column.dropna()):
            yield candidate


def _look_issued(numbers: Cells, distinct: Cells) -> bool:
    """Long, consecutive or in order, as a baseline measurement that also repeats is not."""
    is_ascending = np.mean(np.diff(numbers[~np.isnan(numbers)]) < 0) < 0.01
    is_consecutive = distinct[-1] - distinct[0] < 1.1 * len(distinct)
    return bool(is_ascending or is_consecutive or np.median(distinct) >= 1e5)


def _cells(rows: pd.DataFrame) -> dict[str, Cells]:
    texts = rows.columns[rows.dtypes != np.float64][:_TEXT_COLUMNS]
    names = {*rows.columns[:_FIRST_COLUMNS], *rows.columns[-_LAST_COLUMNS:], *texts}
    return {name: _as_numbers(rows[name]) for name in rows.columns if name in names}


def _as_numbers(column: pd.Series) -> Cells:
    if column.dtype == np.float64:
        return column.to_numpy()
    codes, distinct = pd.factorize(column)
    ranks = pd.factorize(patient_keys(pd.Series(distinct)), sort=True)[0]
    return np.asarray(np.append(ranks, np.nan)[codes])


def _may_be_merged(ids: pd.Series) -> bool:
    """A spreadsheet keeps a merged cell's value in its first row, and leaves the others empty."""
    if not ids.hasnans or pd.isna(ids.iloc[0]) or ids.count() < FEWEST_GROUPS:
        return False
    return bool(ids.nunique() > 0.9 * ids.count())


def _filled_groups(ids: pd.Series) -> Indices:
    return np.cumsum(ids.notna().to_numpy()) - 1


def _is_merged(rows: pd.DataFrame, name: str) -> bool:
    """Otherwise some patients just lack an id, and those are seldom the majority."""
    if rows[name].count() <= len(rows) / 2:
        return True
    others = [cells for own, cells in _cells(rows).items() if own != name]
    signs = signs_of(_filled_groups(rows[name]), others)
    return bool(signs and (signs.fixed or signs.has_counter or signs.is_alike))
