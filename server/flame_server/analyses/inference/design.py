"""The regression's terms. Counts of patients decide them, so no seed does."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flame_common.computations.inference import is_flag
from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.errors import FlameError, suggest
from flame_common.numerics.newton import Floats
from flame_common.study import Study
from flame_common.tables import find_column

FEWEST_WITH = 10  # patients with a level or a flag, and without it
_OTHER = "any other"


class Term(NamedTuple):
    position: int  # as requests name it
    feature: Feature
    level: str | None = None  # None for a number

    @property
    def name(self) -> str:
        return self.feature.name + ("" if self.level is None else f" = {self.level}")

    @property
    def unit(self) -> float:
        """The coefficient is for this many of a number's own units."""
        if not isinstance(self.feature, Number):
            return 1
        limits = self.feature.limits
        return limits[1] - limits[0] if limits and is_flag(self.feature) else self.feature.scale


@dataclass(frozen=True)
class Plan:
    columns: list[list[Term]]  # each column's number, or all its levels in their order
    drawn: list[str]  # the columns that are left out, as many of their values are made up

    @property
    def flags(self) -> tuple[int, ...]:
        return tuple(t.position for terms in self.columns for t in terms if is_flag(t.feature))


def plan_design(study: Study, schema: Schema) -> Plan:
    """Raises `FlameError` if the study names a column that is no feature."""
    names, wanted = schema.feature_names, []
    for name in study.report.adjust_for:
        if not (column := find_column(names, name)):
            raise FlameError(
                f"report.adjust_for names '{name}', which is no feature of the study."
                + (suggest(name, names) or " Remove it from the list.")
            )
        wanted.append(column)
    plan, owners = Plan([], []), np.array(schema.input_features)
    for at, feature in enumerate(schema.features):
        if wanted and feature.name not in wanted:
            continue
        inputs = np.flatnonzero(owners == at).tolist()
        if feature.is_drawn:
            plan.drawn.append(feature.name)
        elif isinstance(feature, Number):
            plan.columns.append([Term(inputs[0], feature)])
        else:
            levels = _levels(feature, inputs, none=len(owners) + at)
            plan.columns.append([Term(position, feature, level) for level, position in levels])
    return plan


def _levels(feature: Category, inputs: list[int], none: int) -> list[tuple[str, int]]:
    """Each level with its position, by name and not by a count that could change with the split."""
    own = dict(zip(feature.levels[-len(inputs) :], inputs, strict=True))
    levels = [(level, own.get(level, none)) for level in sorted(feature.levels, key=_order)]
    if feature.mode is None:
        return [("blank", none), *levels]
    if feature.other_is_gap:
        return levels
    if len(own) == len(levels):
        return [*levels, (_OTHER, none)]
    # The level that has no input of its own cannot be told from the unlisted ones.
    return [(level if level in own else f"{level} or {_OTHER}", at) for level, at in levels]


def _order(level: str) -> tuple[float, str]:
    """Codes go by their value, so that 2 comes before 10."""
    return (int(level) if level.isdecimal() else np.inf), level.casefold()


@dataclass
class Design:
    """One regression. `counts` are of the patients without the event and with it, or of all."""

    counts: Floats
    events: int  # what limits the parameters: the rarer class, the events, or else the patients
    listed: list[Term] = field(default_factory=list)  # every term but the reference levels
    terms: list[Term] = field(default_factory=list)  # those that enough patients have
    references: dict[str, Term] = field(default_factory=dict)  # by column
    separated: list[int] = field(default_factory=list)  # positions that have no finite estimate
    giveaway: str | None = None  # a column that decides every patient's outcome
    _shares: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, counts: Floats, having: Floats, *, needs_both: bool) -> "Design":
        """`having` is `counts` for each of the plan's flags. A side of a flag separates if it has
        no event, or with `needs_both` also if it has nothing else."""
        design = cls(counts, events=int(counts.min() if needs_both else counts[-1]))
        by_flag = dict(zip(plan.flags, having.T, strict=True))
        for terms in plan.columns:
            if is_flag(terms[0].feature):
                design._add_flags(terms, by_flag, needs_both)
            else:
                design.listed += terms
                design.terms += terms
        return design

    def _add_flags(self, terms: list[Term], having: dict[int, Floats], needs_both: bool) -> None:
        def is_common(counts: Floats) -> bool:
            return bool(counts.sum() > FEWEST_WITH - 0.5)

        def separates(counts: Floats) -> bool:
            return len(counts) == 2 and bool((counts.min() if needs_both else counts[1]) < 0.5)

        if terms[0].level is not None:
            reference = next((t for t in terms if is_common(having[t.position])), terms[0])
            self.references[reference.feature.name] = reference
            terms = [term for term in terms if term is not reference]
        self.listed += terms
        own = {t.position: having[t.position] for t in terms if is_common(having[t.position])}
        rest = self.counts - sum(own.values())
        if not (own and is_common(rest)):
            return
        self.terms += [term for term in terms if term.position in own]
        self._shares |= {at: counts.sum() / self.patients for at, counts in own.items()}
        self.separated += [at for at, counts in own.items() if separates(counts) or separates(rest)]
        if all(map(separates, [rest, *own.values()])):
            self.giveaway = terms[0].feature.name

    @property
    def patients(self) -> float:
        return float(self.counts.sum())

    @property
    def share_of_events(self) -> float:
        return float(self.counts[-1] / self.patients)

    def products(self, with_intercept: bool) -> Floats:
        """The terms' sums of products if the columns were independent; the intercept's come first.
        Without an intercept the terms are centred."""
        means = np.array([1, *(self._shares.get(term.position, 0) for term in self.terms)])
        columns = np.array(["", *(term.feature.name for term in self.terms)])
        squares = np.diag(np.where(means > 0, means, 1))
        products = np.where(columns[:, None] == columns, squares, np.outer(means, means))
        if not with_intercept:
            products = (products - np.outer(means, means))[1:, 1:]
        return np.asarray(products * self.patients)
