"""One table as a study sees it: labelled rows, their patients, their parts and their features."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from flame_common.columns import (
    NEVER_FEATURES,
    Kind,
    MissingColumnError,
    first_stray_text,
    judge_column,
    judge_name,
    names_patients,
    positions,
    require_column,
)
from flame_common.errors import FlameError
from flame_common.histories.inputs import with_histories
from flame_common.histories.patients import Histories
from flame_common.schema import Schema
from flame_common.splits import Part, split_independently, split_patients
from flame_common.study import MAX_CLASSES, CohortSettings
from flame_common.tables import column_key, read_table, value_key

__all__ = ["PART_COLUMN", "Cohort", "MissingColumnError", "factorize", "natural_order", "positions"]

# A simulation splits a table before dealing it, so that the test rows do not depend on the
# number of sites. It hands each site its share of that split in this column.
PART_COLUMN = "flame:part"

_PART_BY_KEY = {
    **dict.fromkeys(("0", "false", "no", "train", "training"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), Part.VALIDATION),
    **dict.fromkeys(("1", "true", "yes", "test", "testing"), Part.TEST),
}


def factorize(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Number a column's values, ignoring case and spacing. Missing is -1.

    Returns each row's number and each number's commonest spelling, in the order of their keys.
    """
    codes, distinct = pd.factorize(column)
    spelt = [value if isinstance(value, str) else value_key(value) for value in distinct]
    keys = [value_key(value) for value in spelt]
    counts = np.bincount(codes[codes >= 0], minlength=len(spelt))
    spelling = {key: text for _, text, key in sorted(zip(counts, spelt, keys, strict=True))}
    number = {key: index for index, key in enumerate(sorted(spelling))}
    renumbered = np.array([*(number[key] for key in keys), -1], dtype=np.intp)
    return renumbered[codes], [spelling[key] for key in number]


def natural_order(labels: Iterable[str]) -> list[str]:
    """Distinct labels, numbers first and by value. Of several spellings the lowest is kept."""

    def rank(key: str) -> tuple[float, str]:
        return (float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else np.inf, key)

    spelling = {value_key(label): label for label in sorted(labels, reverse=True)}
    return [spelling[key] for key in sorted(spelling, key=rank)]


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

    @classmethod
    def read(cls, path: Path, settings: CohortSettings) -> "Cohort":
        roles = (settings.target, settings.id, settings.split.column, settings.site_column)
        named = [name for name in roles if name]
        table = read_table(
            path,
            sheet=settings.sheet,
            names=settings.columns,
            missing=settings.missing,
            as_text=[*named, *settings.categorical],
            expect=[settings.target, *settings.features],
        )
        return cls.of(path.name, settings, table.frame, table.notes)

    @classmethod
    def of(
        cls, source: str, settings: CohortSettings, rows: pd.DataFrame, notes: tuple[str, ...] = ()
    ) -> "Cohort":
        has_label = require_column(rows, source, settings.target, "the target").notna()
        if not (has_label.any() or settings.conversion.years):
            raise FlameError(f"{source} has no row with a value in '{settings.target}'.")
        if not settings.visits.time:
            return cls(source, settings, rows[has_label], notes, int((~has_label).sum()))
        fixed = [settings.split.column, settings.site_column, PART_COLUMN]
        histories = Histories.of(source, settings, rows, [name for name in fixed if name])
        notes += histories.notes
        return cls(
            source, histories.settings, histories.table, notes, histories.unlabelled, histories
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
    def labels(self) -> pd.Series:
        """Each row's class, by name."""
        typed, classes = self.column(self.settings.target, "the target"), self.settings.classes
        # Under differential privacy no single label may decide whether the site answers.
        is_strict = not self.settings.privacy.epsilon
        if not classes:
            codes, names = factorize(typed)
            if is_strict and len(names) > MAX_CLASSES:
                raise FlameError(
                    f"'{typed.name}' in {self.source} has {len(names)} different values, and a "
                    f"study can have {MAX_CLASSES} classes. Choose a target that holds classes."
                )
        else:
            groups = classes if isinstance(classes, dict) else {name: (name,) for name in classes}
            names = [name for name, labels in groups.items() for _ in labels]
            codes = positions(typed, (label for labels in groups.values() for label in labels))
            if is_strict and (codes < 0).any():
                raise FlameError(
                    f"'{typed.name}' in {self.source} holds '{typed[codes < 0].iloc[0]}', which "
                    "is not among the study's `classes`. Add it there, or to `missing`."
                )
        return pd.Series(np.array([*names, ""], dtype=object)[codes], index=typed.index)

    @cached_property
    def id_column(self) -> str | None:
        named = self.settings.id
        return str(self.column(named, "the id").name) if named else self._patient_column

    @cached_property
    def _patient_column(self) -> str | None:
        """Beside a visit's id, the patient's is the one that repeats, whichever the study names."""
        likely = [
            name
            for name in self.table.columns
            if names_patients(name, self.table[name])
            and column_key(name) != column_key(self.settings.target)
        ]
        if self.settings.id:
            # Another column takes the named one's place only if it keeps each id's rows together.
            by_id = self.table.groupby(named := str(self.id_column))
            likely = [named, *(name for name in likely if by_id[name].nunique().eq(1).all())]
        return min(likely, key=lambda name: self.table[name].nunique(), default=None)

    @cached_property
    def patients(self) -> NDArray[np.intp]:
        """Each row's patient, numbered by first appearance. A row with no id stands alone."""
        if self._patient_column is None:
            return np.arange(len(self.table))
        ids = self.table[self._patient_column]
        codes = pd.factorize(ids if ids.dtype == np.float64 else ids.str.casefold())[0]
        return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]

    @cached_property
    def _first_rows(self) -> NDArray[np.intp]:
        return np.unique(self.patients, return_index=True)[1]

    @cached_property
    def patient_strata(self) -> NDArray[np.intp]:
        """The class of each patient's first row, as a number."""
        return factorize(self.labels)[0][self._first_rows]

    @cached_property
    def parts(self) -> NDArray[np.int8]:
        if self.settings.split.only_scores:
            return np.full(len(self.table), Part.TEST, np.int8)
        if PART_COLUMN in self.table:
            return self.table[PART_COLUMN].to_numpy(np.int8)
        split, seed = self.settings.split, self.settings.seed
        given = self._predefined_parts(split.column) if split.column else None
        if self.settings.privacy.epsilon:
            return split_independently(self._patient_keys(), given, split, seed)[self.patients]
        return split_patients(self.patient_strata, given, split, seed)[self.patients]

    def _patient_keys(self) -> list[str]:
        """Text that depends on the one patient alone: their id, or else their row."""
        first = self.table.iloc[self._first_rows]
        if self._patient_column:
            first = first[[self._patient_column]]
        keyed = [
            column.map({v: value_key(v) for v in column.unique()}) for _, column in first.items()
        ]
        return ["\t".join(map(str, cells)) for cells in zip(*keyed, strict=True)]

    def _predefined_parts(self, name: str) -> NDArray[np.int8]:
        column = self.column(name, "split.column")
        found = positions(column, _PART_BY_KEY)
        if (found < 0).any():
            raise FlameError(
                f"'{name}' in {self.source} does not give the split of data row "
                f"{column.index[found < 0][0] + 1}. Use 0 and 1, or train, validation and test."
            )
        by_row = np.array(list(_PART_BY_KEY.values()), np.int8)[found]
        by_patient = np.empty(len(self.patient_strata), np.int8)
        by_patient[self.patients] = by_row
        if (straddles := by_patient[self.patients] != by_row).any():
            raise FlameError(
                f"'{name}' in {self.source} puts the patient of data row "
                f"{column.index[straddles][0] + 1} on both sides of the split. "
                f"Give all rows with the same '{self._patient_column}' the same value."
            )
        return by_patient

    @cached_property
    def _unassigned(self) -> list[str]:
        settings = self.settings
        roles = [settings.target, settings.id, settings.split.column, settings.site_column]
        roles += (settings.conversion.event_time, PART_COLUMN)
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
        kinds = {}
        for name in self._unassigned:
            key = column_key(name)
            if key in ignored or (chosen and key not in chosen):
                continue
            private = self.settings.privacy.epsilon
            judged = judge_name(name) if private else judge_column(name, self.measured[name])
            is_forced = key in categorical and judged not in (*NEVER_FEATURES, Kind.UNJUDGED)
            kinds[name] = Kind.TEXT if is_forced else judged
        return kinds

    def check(self, *, stray_text: bool = True) -> None:
        """Raise, with the cell at fault, whatever would stop a study on this table alone.

        A site leaves `stray_text` to the coordinator: other sites may show it to be a code.
        """
        for name in self.settings.features:
            self.column(name, "listed under features")
        for name, kind in self.kinds.items():
            if stray_text and kind is Kind.STRAY_TEXT:
                raise FlameError(
                    f"'{name}' in {self.source} holds numbers, but also "
                    f"{first_stray_text(self.measured[name])}. Correct it, list that text under "
                    "`missing`, or list the column under `categorical`."
                )
        if self.histories:
            usable = [name for name, kind in self.kinds.items() if kind not in NEVER_FEATURES]
            self.histories.known.check_duplicates(usable)
        _ = self.labels, self.parts

    def summary(self) -> str:
        names = [name for name in self.table.columns if name != PART_COLUMN]
        shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
        noun = "patients" if self.histories else "rows"
        return "; ".join(
            [f"Read {self.source}: {len(self.table):,} {noun}, {len(names)} columns ({shown})"]
            + [f"{self.unlabelled:,} more {noun} have no label"] * bool(self.unlabelled)
            + list(self.notes)
        )
