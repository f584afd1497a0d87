"""The regression's terms, and how their coefficients become weights of the linear member."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.errors import FlameError, suggest
from flame_common.numerics.newton import Floats
from flame_common.study import Study
from flame_common.tables import find_column

_OTHER = "any other"


class Term(NamedTuple):
    feature: str
    level: str | None = None  # None for a number
    baseline: str | None = None  # the reference level
    scale: float = 1  # a number's coefficient is for this many of its units
    step: float = 1  # between the term's two values; 0 if it has more

    @property
    def name(self) -> str:
        return self.feature if self.level is None else f"{self.feature} = {self.level}"


@dataclass(frozen=True)
class Design:
    features: list[Feature]
    drawn: list[str]  # the columns that are left out, as many of their values are made up
    terms: list[Term]
    # (inputs, terms), each with the intercept last: a patient's inputs are this times their terms.
    coding: Floats


def plan_design(study: Study, schema: Schema) -> Design:
    """Raises `FlameError` if the study names a column that is no feature."""
    names, wanted = schema.feature_names, []
    for name in study.report.adjust_for:
        if not (column := find_column(names, name)):
            raise FlameError(
                f"report.adjust_for names '{name}', which is no feature of the study."
                + (suggest(name, names) or " Remove it from the list.")
            )
        wanted.append(column)
    chosen = [feature for feature in schema.features if feature.name in (wanted or names)]
    features = [feature for feature in chosen if not feature.is_drawn]

    owners, terms, columns = np.append(schema.input_features, -1), [], []
    intercept = (owners == -1).astype(float)
    for feature in features:
        inputs = np.eye(len(owners))[owners == names.index(feature.name)]
        if isinstance(feature, Number):
            low, high = feature.limits if feature.limits and feature.is_two_valued else (0, 0)
            terms.append(Term(feature.name, scale=feature.scale, step=(high - low) / feature.scale))
            columns.append(inputs[0])
            continue
        (baseline, reference), *others = _levels(feature, inputs)
        intercept += reference
        terms += [Term(feature.name, level, baseline) for level, _ in others]
        columns += [own - reference for _, own in others]
    drawn = [feature.name for feature in chosen if feature.is_drawn]
    return Design(features, drawn, terms, np.column_stack([*columns, intercept]))


def _levels(feature: Category, inputs: Floats) -> list[tuple[str, Floats]]:
    """Each level with its inputs. The reference comes first, and goes by name and not by a count,
    which would change with the split."""
    zeros = np.zeros(inputs.shape[1])
    own = dict(zip(feature.levels[-len(inputs) :], inputs, strict=True))
    levels = [(level, own.get(level, zeros)) for level in sorted(feature.levels, key=_order)]
    if feature.mode is None:
        return [("blank", zeros), *levels]
    if feature.other_is_gap:
        return levels
    if len(own) == len(levels):
        return [*levels, (_OTHER, zeros)]
    # The level that has no input of its own cannot be told from the unlisted ones.
    return [(level if level in own else f"{level} or {_OTHER}", row) for level, row in levels]


def _order(level: str) -> tuple[float, str]:
    """Codes go by their value, so that 2 comes before 10."""
    return (int(level) if level.isdecimal() else np.inf), level.casefold()
