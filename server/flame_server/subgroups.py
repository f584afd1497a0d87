"""Which subgroups a study reports on, and their figures."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from flame_common.errors import FlameError, suggest
from flame_common.evaluation_requests import Grouping
from flame_common.metrics import Floats, label_metrics
from flame_common.schema import Category, Feature, Schema
from flame_common.study import Study
from flame_common.tables import find_column

_USUAL = re.compile(
    r"(pt|patient)?[ _.]?(sex|gender|race|ethnicity|ethnic.group|age)|pt(eth|rac)cat"
)
_CODES = tuple(map(str, range(10)))


def plan_groupings(study: Study, schema: Schema) -> tuple[Grouping, ...]:
    """Raises `FlameError` for a column whose groups cannot be known."""
    settings, features = study.report, {feature.name: feature for feature in schema.features}
    named = settings.subgroups
    if study.privacy.epsilon:
        if named or settings.bands:
            raise FlameError(
                "privacy.epsilon does not cover results by subgroup. "
                "Remove report.subgroups and report.bands."
            )
        return ()
    if named is None:
        named = tuple(name for name in features if _USUAL.fullmatch(name.casefold()))
    groupings = {}
    for name, levels in (named if isinstance(named, dict) else dict.fromkeys(named, ())).items():
        column = find_column(features, name) or name
        if levels:
            groupings[column] = Grouping(column=column, levels=levels)
        elif column in features:
            groupings[column] = _groups_of(features[column])
        elif name not in settings.bands:
            raise FlameError(
                f"report.subgroups names '{name}', which is no feature of the study."
                + (suggest(name, features) or f" List its values: {{{name}: [a, b]}}.")
            )
    for name, cuts in settings.bands.items():
        column = find_column(features, name) or name
        groupings[column] = Grouping(column=column, cuts=tuple(sorted(set(cuts))))
    return tuple(groupings.values())


def _groups_of(feature: Feature) -> Grouping:
    if isinstance(feature, Category):
        return Grouping(column=feature.name, levels=feature.levels)
    # No site lists the values of a numeric column, but codes such as 0 and 1 show in its moments.
    if feature.median % 0.5 == 0 and 0 < feature.mean < 5 and feature.scale < 2:
        return Grouping(column=feature.name, levels=_CODES)
    return Grouping(column=feature.name, cuts=(float(f"{feature.median:.3g}"),))


def _names(grouping: Grouping) -> Sequence[str]:
    cuts = [f"{cut:.12g}" for cut in grouping.cuts]
    if not cuts:
        return grouping.levels or ["any value"]
    between = (f"{low} to under {high}" for low, high in pairwise(cuts))
    return [f"under {cuts[0]}", *between, f"{cuts[-1]} and over"]


def summarise_groups(groupings: Sequence[Grouping], confusions: Floats) -> dict[str, Any]:
    """By column and group. A group is None if every site withheld it, or had nobody in it."""
    remaining = iter(confusions)
    figures: dict[str, Any] = {}
    for grouping in groupings:
        groups = {name: _figures(next(remaining)) for name in _names(grouping)}
        if grouping.levels == _CODES:  # guesses, most of which are no group at all
            groups = {name: group for name, group in groups.items() if group}
        figures[str(grouping.column)] = groups
    return figures


def _figures(confusion: Floats) -> dict[str, Any] | None:
    if not confusion.any():
        return None
    metrics = label_metrics(confusion)
    return {
        "rows": int(confusion.sum()),
        **{name: float(metrics[name]) for name in ("accuracy", "macro_f1")},
        "confusion": confusion.astype(np.int64).tolist(),
    }
