"""One table as a study sees it: labelled rows, their patients, their parts and their features."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.columns import (
    NEVER_FEATURES,
    Kind,
    first_stray_text,
    judge_column,
    judge_name,
    names_patients,
)
from flame_common.errors import FlameError, suggest
from flame_common.splits import Part, split_independently, split_patients
from flame_common.study import MAX_CLASSES, CohortSettings
from flame_common.tables import column_key, find_column, read_table, value_key

# A simulation splits a table before dealing it, so that the test rows do not depend on the
# number of sites. It hands each site its share of that split in this column.
PART_COLUMN = "flame:part"

_PART_BY_KEY = {
    **dict.fromkeys(("0", "false", "no", "train", "training"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), Part.VALIDATION),
    **dict.fromkeys(("1", "true", "yes", "test", "testing"), Part.TEST),
}


class MissingColumnError(FlameError):
    def __init__(self, source: str, name: str, role: str, columns: Iterable[str]) -> None:
        columns = list(columns)
        shown = ", ".join(columns[:8]) + (", …" if len(columns) > 8 else "")
        remedy = suggest(name, columns) or f" Its columns are: {shown}."
        super().__init__(f"{source} has no column '{name}' ({role}).{remedy}")
        self.name = name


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


def positions(column: pd.Series, values: Iterable[str]) -> NDArray[np.intp]:
    """Each row's position among `values`, matched by key; -1 where it is missing or absent."""
    position = {value_key(value): index for index, value in enumerate(values)}
    codes, distinct = pd.factorize(column)
    found = [position.get(value_key(value), -1) for value in distinct]
    return np.array([*found, -1], dtype=np.intp)[codes]


@dataclass
class Cohort:
    source: str
    settings: CohortSettings
    table: pd.DataFrame  # labelled rows only, indexed by their position in the file
    notes: tuple[str, ...] = ()
    unlabelled: int = 0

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
        whole = cls(path.name, settings, table.frame)
        has_label = whole.column(settings.target, "the target").notna()
        if not has_label.any():
            raise FlameError(f"{path.name} has no row with a value in '{settings.target}'.")
        return cls(
            path.name, settings, table.frame[has_label], table.notes, int((~has_label).sum())
        )

    def column(self, name: str, role: str) -> pd.Series:
        found = find_column(self.table.columns, name)
        if found is None:
            raise MissingColumnError(self.source, name, role, self.table.columns)
        return self.table[found]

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
        roles = (settings.target, settings.id, settings.split.column, settings.site_column)
        taken = {column_key(name) for name in (*roles, PART_COLUMN) if name}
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
            judged = judge_name(name) if private else judge_column(name, self.table[name])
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
                    f"{first_stray_text(self.table[name])}. Correct it, list that text under "
                    "`missing`, or list the column under `categorical`."
                )
        _ = self.labels, self.parts

    def summary(self) -> str:
        names = [name for name in self.table.columns if name != PART_COLUMN]
        shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
        return "; ".join(
            [f"Read {self.source}: {len(self.table):,} rows, {len(names)} columns ({shown})"]
            + [f"{self.unlabelled:,} more rows have no label"] * bool(self.unlabelled)
            + list(self.notes)
        )

    def rows(self, part: Part) -> tuple[pd.DataFrame, pd.Series]:
        chosen = self.parts == part
        return self.table[chosen], self.labels[chosen]
