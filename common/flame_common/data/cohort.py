"""One table as a study sees it: labelled rows, their patients, their parts and their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from flame_common.data.columns import (
    NEVER_FEATURES,
    Kind,
    factorize,
    first_stray_text,
    judge_column,
    judge_name,
    patient_keys,
    positions,
    require_column,
    retyped,
)
from flame_common.data.copies import patients_of
from flame_common.data.exports.layout import layout_of
from flame_common.data.exports.rows import read_export
from flame_common.data.folds import Places, parts_at, place_by_id, place_evenly
from flame_common.data.histories.inputs import with_histories
from flame_common.data.histories.patients import Histories
from flame_common.data.inclusion import Screening
from flame_common.data.limits import check_classes, check_features, check_values
from flame_common.data.mapping import SiteMapping
from flame_common.data.outcomes import reading
from flame_common.data.patient_key import PatientKey, UncertainKeyError, declared_key, find_key
from flame_common.data.schema import Schema
from flame_common.data.splits import (
    Part,
    own_parts,
    predefined_parts,
    split_independently,
    split_patients,
)
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.study.histories import CONVERSION_TIME
from flame_common.study.outcome import OutcomeKind
from flame_common.tables import column_key, value_key

# A simulation splits a table before dealing it, so that the test rows do not depend on the
# number of sites. It hands each site its rows' parts, or their places among folds, in this column.
PART_COLUMN = "flame:part"


def _text_columns(settings: CohortSettings) -> list[str]:
    roles = (settings.target, settings.id_column, settings.split.column, settings.site_column)
    return [*filter(None, roles), *settings.categorical]


def _key_of(rows: pd.DataFrame, source: str, settings: CohortSettings) -> PatientKey:
    # In a simulated site's share, the key was settled on the whole table.
    if settings.isolates_patients or settings.visits.time or PART_COLUMN in rows:
        return declared_key(rows, source, settings)
    return find_key(rows, source, settings)


@dataclass
class Cohort:
    source: str
    settings: CohortSettings
    # Labelled rows only, indexed by their position in the file. With `histories`, a row for each
    # patient, which holds the last known value of each column and is indexed by that visit.
    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    unlabelled: int = 0
    histories: Histories | None = None
    local_names: tuple[str, ...] = ()  # of the columns that the site's mapping renamed
    found_key: PatientKey | None = None  # from all the file's rows, those with no label too
    screening: Screening | None = None  # the table before the study's `include` rules

    @classmethod
    def read(
        cls,
        path: Path,
        settings: CohortSettings,
        mapping: SiteMapping | None = None,
        as_codes: Sequence[str] = (),
    ) -> "Cohort":
        mapping = mapping or SiteMapping()
        table = mapping.read_table(
            path,
            settings,
            as_text=_text_columns(settings),
            expect=[settings.target, *settings.features, *settings.rule_columns],
            as_codes=as_codes,
            id=settings.id_column,
        )
        cohort = cls.of(path.name, settings, table.frame, table.notes)
        return replace(cohort, local_names=tuple(mapping.renamed))

    @classmethod
    def of(
        cls, source: str, settings: CohortSettings, rows: pd.DataFrame, notes: tuple[str, ...] = ()
    ) -> "Cohort":
        require_column(rows, source, settings.target, "the target")
        if PART_COLUMN not in rows:  # a simulated site's share was filled in before it was dealt
            rows, said = read_export(rows, settings)
            notes += said
        has_label = require_column(rows, source, settings.target, "the target").notna()
        if not (has_label.any() or settings.conversion.years):
            raise FlameError(f"{source} has no row with a value in '{settings.target}'.")
        if (time := settings.outcome.time) and not settings.conversion.years:
            has_label &= require_column(rows, source, time, "the time to the event").notna()
            if not has_label.any():
                raise FlameError(f"{source} has no row with both '{settings.target}' and '{time}'.")
        if not settings.visits.time:
            key = _key_of(rows, source, settings)
            rows, notes = key.filled(rows), notes + key.notes
            if settings.rows_are_patients and not key.name:
                notes += ("every row taken as its own patient, as the study says",)
            everyone = partial(pd.DataFrame, rows)
            screening = Screening(source, settings, everyone, has_label.to_numpy(), key.name)
            screening.check()
            if not (kept := screening.kept & screening.labelled).all():
                rows = rows[kept]
                if not settings.isolates_patients:
                    rows = retyped(rows, _text_columns(settings))
            unlabelled = int((screening.kept & ~screening.labelled).sum())
            return cls(
                source, settings, rows, notes, unlabelled, found_key=key, screening=screening
            )
        fixed = [settings.split.column, settings.site_column, PART_COLUMN]
        histories = Histories.of(source, settings, rows, [name for name in fixed if name])
        notes += histories.notes
        return cls(
            source,
            histories.settings,
            histories.table,
            notes,
            histories.unlabelled,
            histories,
            screening=histories.screening,
        )

    def column(self, name: str, role: str) -> pd.Series:
        return require_column(self.table, self.source, name, role)

    @property
    def measured(self) -> pd.DataFrame:
        """The rows that features come from: the table's, or its patients' visits."""
        return self.histories.known.frame if self.histories else self.table

    @property
    def file_rows(self) -> pd.DataFrame:
        """The rows from which `of` would make this cohort again."""
        return self.histories.everyone.frame if self.histories else self.table

    def by_file_row(self, values: NDArray[Any], others: ArrayLike) -> NDArray[Any]:
        """Spread a value for each row of the table over `file_rows`. Patients who are not in the
        table get `others`: one value, or one for each patient of the file.
        """
        if not (histories := self.histories):
            return values
        by_patient = np.full(len(histories.included), others, values.dtype)
        by_patient[histories.included] = values
        return by_patient[histories.everyone.patients]

    def table_for(self, schema: Schema) -> pd.DataFrame:
        """The table, with the features that the schema takes from histories."""
        if not self.histories:
            return self.table
        return with_histories(schema, self.table, self.histories.known)

    @cached_property
    def outcome_kind(self) -> OutcomeKind:
        """As the study says, or else as this table shows."""
        settings = self.settings
        if kind := settings.outcome.stated_kind:
            return kind
        if settings.classes or settings.isolates_patients:
            return "classes"
        is_measured = reading.has_many_numbers(self.column(settings.target, "the target"))
        return "continuous" if is_measured else "classes"

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """Each row's time to the event, or its continuous target; NaN in a study of classes."""
        if time := self.settings.outcome.time:
            return reading.read_times(self.column(time, "the time to the event"), self.source)
        if self.outcome_kind == "classes":
            return np.full(len(self.table), np.nan)
        return reading.read_numbers(self.column(self.settings.target, "the target"), self.source)

    @cached_property
    def labels(self) -> pd.Series:
        """Each row's class, by name."""
        typed, classes = self.column(self.settings.target, "the target"), self.settings.classes
        if self.settings.conversion.years:
            return typed
        if self.outcome_kind != "classes":
            return reading.read_strata(typed, self.source, self.settings.outcome)
        is_strict = not self.settings.isolates_patients
        if not classes:
            codes, names = factorize(typed)
            if is_strict:
                check_classes(len(names), str(typed.name), f"in {self.source}")
        else:
            groups = classes if isinstance(classes, dict) else {name: (name,) for name in classes}
            names = [name for name, labels in groups.items() for _ in labels]
            codes = positions(typed, (label for labels in groups.values() for label in labels))
            if is_strict and (codes < 0).any():
                raise FlameError(
                    f"'{typed.name}' in {self.source} holds '{typed[codes < 0].iloc[0]}', which "
                    "is not among the study's `classes`. Add it there, or to `missing`."
                )
        return pd.Series(pd.array([*names, ""], "str").take(codes), index=typed.index)

    @cached_property
    def key(self) -> PatientKey:
        return self.found_key or _key_of(self.table, self.source, self.settings)

    @cached_property
    def id_column(self) -> str | None:
        named = self.settings.id_column
        return str(self.column(named, "the id").name) if named else self.key.name

    @cached_property
    def patients(self) -> NDArray[np.intp]:
        return patients_of(self.table, self.key.name, self.settings)

    @cached_property
    def _first_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.patients), prepend=-1))

    @cached_property
    def patient_strata(self) -> NDArray[np.intp]:
        """The class of each patient's first row, as a number."""
        return factorize(self.labels)[0][self._first_rows]

    @cached_property
    def parts(self) -> NDArray[np.int8]:
        if self.settings.split.only_scores:
            return np.full(len(self.table), Part.TEST, np.int8)
        if self.settings.is_folded:
            return parts_at(self.places, self.settings.split)
        if PART_COLUMN in self.table:
            return self.table[PART_COLUMN].to_numpy(np.int8)
        split, seed = self.settings.split, self.settings.seed
        given = None
        if split.column:
            column = self.column(split.column, "split.column")
            if self.settings.isolates_patients:
                given = own_parts(column, self.patients)
            else:
                given = predefined_parts(column, self.source, self.patients, self.key.name)
        if self.settings.isolates_patients:
            return split_independently(self.own_keys(), given, split, seed)[self.patients]
        return split_patients(self.patient_strata, given, split, seed)[self.patients]

    @cached_property
    def places(self) -> Places:
        """Among the folds, if the study has any."""
        if PART_COLUMN in self.table:
            return self.table[PART_COLUMN].to_numpy(np.int16)
        places = self.even_places
        if self.key.name:
            codes, ids = pd.factorize(patient_keys(self.table[self.key.name]))
            by_id = place_by_id(list(map(value_key, ids)), self.settings.split, self.settings.seed)
            places[codes >= 0] = by_id[codes[codes >= 0]]
        return places

    @property
    def even_places(self) -> Places:
        """For a table whose patients no other hospital can be known to share."""
        settings = self.settings
        return place_evenly(self.patient_strata, settings.split, settings.seed)[self.patients]

    def own_keys(self) -> list[str]:
        """Text that depends on the one patient alone: their id, or else their row."""
        first = self.table.iloc[self._first_rows]
        if self.key.name:
            first = first[[self.key.name]]
        keyed = [
            column.map({v: value_key(v) for v in column.unique()}) for _, column in first.items()
        ]
        return ["\t".join(map(str, cells)) for cells in zip(*keyed, strict=True)]

    @cached_property
    def _unassigned(self) -> list[str]:
        settings = self.settings
        roles = [settings.target, settings.id_column, settings.split.column, settings.site_column]
        roles += (*settings.conversion.outcome_columns, settings.outcome.time, PART_COLUMN)
        taken = {column_key(name) for name in roles if name}
        # A time may be an age, but also a date or a count of visits, so it must be asked for.
        if time := settings.visits.time:
            taken |= {column_key(time)} - set(map(column_key, settings.features))
        return [name for name in self.table.columns if column_key(name) not in taken]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """What each column holds that the study's settings leave as a possible feature."""
        ignored, chosen, categorical = (
            {column_key(name) for name in names}
            for names in (self.settings.ignore, self.settings.features, self.settings.categorical)
        )
        keys = {name: column_key(name) for name in self._unassigned}
        keys = {n: k for n, k in keys.items() if k not in ignored and (k in chosen or not chosen)}
        check_features(len(keys), self.source)
        kinds, bookkeeping = {}, layout_of(self.table.columns).bookkeeping
        for name, key in keys.items():
            judged = self._judge(name)
            is_asked_for = key in chosen or key in categorical
            if name in bookkeeping and not (is_asked_for or judged in NEVER_FEATURES):
                judged = Kind.BOOKKEEPING
            is_forced = key in categorical and judged not in (*NEVER_FEATURES, Kind.UNJUDGED)
            kinds[name] = Kind.TEXT if is_forced else judged
        return kinds

    def _judge(self, name: str) -> Kind:
        if self.settings.isolates_patients:
            return judge_name(name)
        if name == self.key.name:
            return Kind.IDENTIFIER
        screening = self.screening if self.settings.include else None
        if screening and (kind := screening.kind(name)) in NEVER_FEATURES:
            return kind
        by_patient = None if self._by_patient is None else self._by_patient[name]
        return judge_column(name, self.measured[name], by_patient)

    @cached_property
    def _by_patient(self) -> pd.DataFrame | None:
        """Each patient's first value in each column, if any patient has several rows."""
        if len(self._first_rows) == len(self.measured):
            return None
        return self.table if self.histories else self.table.groupby(self.patients).first()

    def check(self, *, stray_text: bool = True) -> None:
        """Raise, with the cell at fault, whatever would stop a study on this table alone.

        A site leaves `stray_text` to the coordinator: other sites may show it to be a code.
        """
        if self.key.doubt and self.table[self.key.doubt].nunique() < len(self.table):
            raise UncertainKeyError(self.source, self.key.doubt)
        present = set(map(column_key, self.table.columns))
        for name in self.settings.features:
            if column_key(name) not in present:
                self.column(name, "listed under features")
        for name, kind in self.kinds.items():
            if kind is Kind.NUMBER:
                check_values(self.measured[name], self.source)
            if stray_text and kind is Kind.STRAY_TEXT:
                raise FlameError(
                    f"'{name}' in {self.source} holds numbers, but also "
                    f"{first_stray_text(self.measured[name])}. Correct it, list that text under "
                    "`missing`, or list the column under `categorical`."
                )
        if self.histories:
            usable = [name for name, kind in self.kinds.items() if kind not in NEVER_FEATURES]
            self.histories.known.check_duplicates(usable)
        _ = self.labels, self.values, self.parts  # each raises for a cell that it cannot use

    def summary(self) -> str:
        names = [name for name in self.table.columns if name not in (PART_COLUMN, CONVERSION_TIME)]
        shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
        noun = "patients" if self.histories else "rows"
        said = [f"Read {self.source}: {len(self.table):,} {noun}, {len(names)} columns ({shown})"]
        said += self.screening.notes if self.screening else ()
        if self.unlabelled:
            lacking = "label or no time" if self.settings.outcome.time else "label"
            said.append(f"{self.unlabelled:,} more {noun} have no {lacking}")
        if not self.key.name and (copies := len(self.table) - len(self._first_rows)):
            said.append(f"{copies:,} rows are copies of others, and count as the same patients")
        return "; ".join([*said, *self.notes])
