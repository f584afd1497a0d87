"""Columns in which one site is so unlike the federation that a unit or a code probably differs.

Hospitals see different patients, so a difference counts only if it holds within each class. The
site's values are compared with statistics that every site is sent anyway.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from flame_common.data.cohort import Cohort
from flame_common.data.columns import positions
from flame_common.data.schema import Number
from flame_common.tables import column_key, to_numbers

_FEWEST_VALUES, _FEWEST_IN_A_CLASS = 10, 3
_NEARLY_ALL = 0.9
_LEAST_FACTOR = 1.75  # pounds are 2.2 to the kilogram, and the odd site pulls the median its way
_BEYOND_ANY_CASE_MIX = 10
_MOST_SAID = 10


def unlike_columns(cohort: Cohort, features: Sequence[Number], classes: Sequence[str]) -> list[str]:
    """A sentence that starts with the column's name, for each such column."""
    found = list(_sentences(cohort, features, classes))
    if (more := len(found) - _MOST_SAID) > 0:
        return [*found[:_MOST_SAID], f"{more:,} more columns look as unusual."]
    return found


def _sentences(cohort: Cohort, features: Sequence[Number], classes: Sequence[str]) -> Iterator[str]:
    names = {column_key(name): name for name in cohort.table.columns}
    labels = positions(cohort.labels, classes)
    for feature in features:
        if name := names.get(column_key(feature.name)):  # a trend has no column of its own
            values = to_numbers(cohort.table[name])
            known = ~np.isnan(values) & (labels >= 0)
            if doubt := _doubt(feature, values[known], labels[known], len(classes)):
                yield f"'{feature.name}' {doubt}"


def _doubt(
    feature: Number, values: NDArray[np.float64], labels: NDArray[np.intp], n_classes: int
) -> str | None:
    if len(values) < _FEWEST_VALUES:
        return None
    by_class = np.bincount(labels, minlength=n_classes)
    is_seen = by_class >= _FEWEST_IN_A_CLASS
    has_usual_mix = is_seen.mean() >= 0.75 and len(values) >= 3 * _FEWEST_VALUES
    mean = feature.mean
    low, high = values.min(), values.max()

    if low == high == 0:
        # By Cauchy–Schwarz, at least this share of the federation's values are not zero.
        nonzero = 1 - (feature.scale / np.hypot(mean, feature.scale)) ** 2
        is_rarely_zero = nonzero > 0.7 and not feature.two_codes
        # Even if one class held them all, its patients here should have shown several.
        if is_rarely_zero or by_class.min() * nonzero >= 7:
            return (
                f"is 0 in every row, and its mean over all sites is {mean:.3g}. "
                "If 0 means that it was not measured, list 0 as a missing code."
            )
        return None

    if has_usual_mix and high - low == 1 and low.is_integer() and not low <= mean <= high:
        lows, highs = (values == low).sum(), (values == high).sum()
        if lows + highs == len(values) and min(lows, highs) >= _FEWEST_VALUES:
            return (
                f"holds only {low:g} and {high:g}, and its mean over all sites is {mean:.3g}. "
                "Check that every site uses the same codes."
            )

    above = (values > feature.median).mean() > 0.5
    beyond = values > feature.median if above else values < feature.median
    shares = np.bincount(labels, beyond, n_classes)[is_seen] / by_class[is_seen]
    if not (feature.median > 0 and beyond.mean() >= _NEARLY_ALL and (shares > 0.75).all()):
        return None
    if (own := float(np.median(values))) <= 0:
        return None
    factor = max(own / feature.median, feature.median / own)
    if factor < (_LEAST_FACTOR if has_usual_mix else _BEYOND_ANY_CASE_MIX):
        return None
    return (
        f"has a median of {own:.3g}, against {feature.median:.3g} over all sites. "
        "Check that every site uses the same unit."
    )
