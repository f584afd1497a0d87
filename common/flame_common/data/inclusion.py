"""Which rows of a table meet a study's `include` rules."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import (
    NEVER_FEATURES,
    Kind,
    judge_column,
    judge_name,
    level_positions,
    require_column,
)
from flame_common.data.copies import patients_of
from flame_common.errors import FlameError
from flame_common.numerics.counts import count_patients
from flame_common.study import CohortSettings
from flame_common.study.rules import ORDERINGS, Rule, as_number, parse_rules
from flame_common.system.terminal import counted
from flame_common.tables import find_column, to_numbers

Mask = NDArray[np.bool_]
_COMPARE = dict(zip(ORDERINGS, (np.less, np.less_equal, np.greater, np.greater_equal), strict=True))
_ROUNDING = 1e-12  # a mapping's 3 × 0.1 must count as 0.3


class IdentifyingRuleError(FlameError):
    def __init__(self, source: str, rule: Rule, kind: Kind) -> None:
        super().__init__(
            f"The rule '{rule.text}' could single out a patient, since '{rule.column}' in {source} "
            f"is no usable feature ({NEVER_FEATURES[kind]}). Use a coarser one, such as a year."
        )
        self.name = rule.column


class NobodyIncludedError(FlameError):
    pass


def meets(rule: Rule, column: pd.Series, *, isolating: bool = False) -> Mask:
    """Text that is compared with a number counts as missing.

    If `isolating`, a cell is read alike whether or not another's word made the column text.
    """
    numbers = to_numbers(column)
    is_equal = np.zeros(len(column), bool)
    for number in map(as_number, rule.values):
        # A float cannot tell long codes apart, so those are matched as text alone.
        if number is not None and (abs(number) < 1e11 or rule.operator in ORDERINGS):
            is_close = np.isclose(numbers, number, rtol=_ROUNDING, atol=0)
            numbers, is_equal = np.where(is_close, number, numbers), is_equal | is_close
    if rule.operator in ORDERINGS:
        holds = _COMPARE[rule.operator](numbers, float(as_number(rule.values[0]) or 0))
        return np.where(np.isnan(numbers), rule.admits_missing, holds)
    is_listed = level_positions(column, rule.values) >= 0
    if isolating or column.dtype == np.float64:  # as codes, 042 is not 0042, nor "<30" 30
        is_listed |= is_equal
    holds = is_listed if rule.operator == "in" else ~is_listed
    return np.where(column.isna(), rule.admits_missing, holds)


@dataclass(frozen=True)
class Screening:
    """A table before the rules. With visit histories, a row holds a patient's last known values."""

    source: str
    settings: CohortSettings
    make_rows: Callable[[], pd.DataFrame]  # called only if there is a rule to apply
    labelled: Mask
    key: str | None  # the column that says which rows are one patient's

    @cached_property
    def rows(self) -> pd.DataFrame:
        return self.make_rows()

    @cached_property
    def rules(self) -> list[Rule]:
        return parse_rules(self.settings.include)

    @cached_property
    def failed(self) -> NDArray[np.intp]:
        """The first rule that each row fails, or the number of rules if it meets them all."""
        failed = np.full(len(self.labelled), len(self.rules), np.intp)
        for number, rule in enumerate(self.rules):
            holds = meets(rule, self._column(rule), isolating=self.settings.isolates_patients)
            failed[(failed > number) & ~holds] = number
        return failed

    @property
    def kept(self) -> Mask:
        return np.asarray(self.failed == len(self.rules))

    @property
    def excluded(self) -> NDArray[np.intp]:
        """How many rows each rule takes from those that meet the rules before it."""
        return np.bincount(self.failed, minlength=len(self.rules) + 1)[:-1]

    @property
    def compared(self) -> dict[str, pd.Series]:
        """The columns of numbers that a rule holds against a limit."""
        columns = (self._column(rule) for rule in self.rules if rule.operator in ORDERINGS)
        return {str(column.name): column for column in columns if column.dtype == np.float64}

    def by_rule(self) -> dict[str, int]:
        return dict(zip(self.settings.include, self.excluded.tolist(), strict=True))

    @cached_property
    def patients(self) -> NDArray[np.intp]:
        return patients_of(self.rows, self.key, self.settings)

    @property
    def excluded_patients(self) -> NDArray[np.intp]:
        """How many patients each rule takes the last row of."""
        last_failed = pd.Series(self.failed).groupby(self.patients).max()
        return np.bincount(last_failed, minlength=len(self.rules) + 1)[:-1]

    @property
    def unlabelled_patients(self) -> int:
        """Those with rows that meet the rules, and no label in any of them."""
        if (self.labelled | ~self.kept).all():
            return 0
        return self.count_patients(self.kept) - self.count_patients(self.kept & self.labelled)

    def count_patients(self, rows: Mask) -> int:
        return count_patients(self.patients[rows])

    def kind(self, name: str) -> Kind:
        """What a column holds. An identifier may not show among the few rows that rules leave."""
        if name == self.key:
            return Kind.IDENTIFIER
        if self.settings.isolates_patients:
            return judge_name(name)
        column, by_patient = self.rows[name], None
        if self._has_repeats:
            by_patient = column.groupby(self.patients).first()
        return judge_column(name, column, by_patient)

    @cached_property
    def _has_repeats(self) -> bool:
        return count_patients(self.patients) < len(self.patients)

    def check(self) -> None:
        """Every rule is checked on every row, so that no error depends on whom the rules pick."""
        for rule in self.rules:
            column = self._column(rule)
            if (kind := self.kind(str(column.name))) in NEVER_FEATURES:
                raise IdentifyingRuleError(self.source, rule, kind)
            if not self.settings.isolates_patients:
                self._check_comparable(rule, column)
        if self.rules and not (self.kept & self.labelled).any():
            raise NobodyIncludedError(
                f"No labelled row of {self.source} meets the `include` rules: "
                f"{'; '.join(self.notes)}. Check their spelling, codes and units."
            )

    def differs_from(self, include: Sequence[str]) -> Mask | None:
        """The rows that just one of these rules and the study's keep. None if a column is gone."""
        other = np.ones(len(self.rows), bool)
        for rule in parse_rules(include):
            if not (name := find_column(self.rows.columns, rule.column)):
                return None
            other &= meets(rule, self.rows[name])
        return np.asarray(other != self.kept)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes())

    def _notes(self) -> Iterator[str]:
        noun = "patient" if self.settings.visits.time else "row"
        for number, rule in enumerate(self.rules):
            column, failing = self._column(rule), self.failed == number
            remarks = []
            if gaps := int(column[failing].isna().sum()):
                remarks.append(f"{gaps:,} with no value")
            if rule.operator not in ORDERINGS:
                held = set(level_positions(column, rule.values))
                absent = (value for at, value in enumerate(rule.values) if at not in held)
                remarks += [f"no row has '{value}'" for value in absent]
            remark = f" ({', '.join(remarks)})" if remarks else ""
            yield f"'{rule.text}' excludes {counted(int(failing.sum()), noun)}{remark}"

    def _column(self, rule: Rule) -> pd.Series:
        return require_column(self.rows, self.source, rule.column, f"in the rule '{rule.text}'")

    def _check_comparable(self, rule: Rule, column: pd.Series) -> None:
        """A category such as "<30" is no number here, although a feature would read it as 30."""
        if rule.operator not in ORDERINGS or column.dtype == np.float64:
            return
        for row, text in column.dropna().drop_duplicates().items():
            if as_number(text) is None:
                raise FlameError(
                    f"The rule '{rule.text}' compares numbers, but {self.source} has '{text}' "
                    f"there (data row {int(str(row)) + 1}). Correct it, list that text under "
                    f"`missing`, or name the values, as in {rule.column} in (a, b)."
                )
