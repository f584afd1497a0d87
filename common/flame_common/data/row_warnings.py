"""Rows that are unlike the training rows, so that their predictions deserve less trust."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.system.terminal import counted, some
from flame_common.tables import find_column, to_numbers

# No site is asked for its minimum or maximum, which is one patient's value.
_STANDARD_DEVIATIONS = 5
_MOST_NAMED = 3  # columns in one row's warning
_OUT_OF_RANGE, _UNKNOWN = "is out of the training range", "has an unknown category"
_BLANK = "is blank, unlike the training rows"
_FAR_BELOW = 3  # times the lowest value that enough training patients reach
_FEWEST_TO_JUDGE = 5  # rows, for a whole column
_LEAST_FACTOR, _BEYOND_ANY_CASE_MIX = 1.5, 8


@dataclass(frozen=True)
class RowWarnings:
    texts: pd.Series  # for each row; empty where there is nothing to say
    summary: list[str]  # a sentence for each kind of warning that was given


def training_range(feature: Number) -> tuple[float, float]:
    # A rare yes lies many standard deviations from the mean, and is still an ordinary value.
    margin = _STANDARD_DEVIATIONS * feature.scale
    low, high = feature.limits or (feature.mean, feature.mean)
    low, high = min(low, feature.mean - margin), max(high, feature.mean + margin)
    # In a skewed, positive column a value in a larger unit is within a few standard deviations.
    if feature.reached and feature.reached[0] > 0:
        low = max(low, feature.reached[0] / _FAR_BELOW)
    return feature.two_codes or (low, high)


def _is_always_given(schema: Schema, feature: Feature) -> bool:
    """Whether under half a percent of the training rows lacked it."""
    is_tick_box = isinstance(feature, Category) and not feature.mode
    return feature.gaps == 0 and not (is_tick_box or feature.is_patchy or schema.is_trend(feature))


def unusable_columns(schema: Schema, table: pd.DataFrame, source: str) -> list[str]:
    """A phrase for each column that as a whole is blank, or seems to be in another unit."""
    found = []
    for feature, column in schema.columns(table, source):
        is_blank = len(column) >= _FEWEST_TO_JUDGE and not column.count()
        if is_blank and _is_always_given(schema, feature):
            found.append(f"'{feature.name}' is blank in every row, unlike the training rows")
        if isinstance(feature, Number) and not schema.is_trend(feature):
            values = to_numbers(column)
            if _has_other_unit(feature, values := values[~np.isnan(values)]):
                found.append(
                    f"'{feature.name}' seems to be in another unit (its median is "
                    f"{np.median(values):.3g}, against {feature.median:.3g} in training)"
                )
    return found


def _has_other_unit(feature: Number, values: NDArray[np.float64]) -> bool:
    """Sicker or healthier patients move the median too, but stay within the training range."""
    if len(values) < _FEWEST_TO_JUDGE or feature.is_two_valued:
        return False
    if not (median := float(np.median(values))) or median * feature.median <= 0:
        return False
    ratio, margin = median / feature.median, 3 * feature.scale
    factor = max(ratio, 1 / ratio)
    low, high = feature.reached or (feature.mean - margin, feature.mean + margin)
    outside = ((values < low) | (values > high)).mean()
    if factor >= _LEAST_FACTOR and outside > 2 / 3:
        return True
    # A skewed column's range is so wide, and so near zero, that it can hold most of another unit's.
    is_one_sided = ((values / feature.median > 1) == (ratio > 1)).mean() >= 0.9
    return bool(factor >= _BEYOND_ANY_CASE_MIX and is_one_sided and (ratio < 1 or outside > 0.2))


def _check(feature: Feature, column: pd.Series) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return where the column has a missing value, and where one that training did not meet."""
    if isinstance(feature, Number):
        values, (low, high) = to_numbers(column), training_range(feature)
        return np.isnan(values), (values < low) | (values > high)
    missing = column.isna().to_numpy()
    return missing, ~missing & (feature.positions(column) < 0)


def row_warnings(schema: Schema, table: pd.DataFrame, source: str) -> RowWarnings:
    texts = np.full(len(table), "", object)
    n_missing, n_unseen, n_expected = np.zeros(len(table), int), np.zeros(len(table), int), 0
    rows = {kind: np.zeros(len(table), bool) for kind in (_OUT_OF_RANGE, _UNKNOWN, _BLANK)}
    columns: dict[str, Counter[str]] = {kind: Counter() for kind in rows}
    for feature, column in schema.columns(table, source):
        missing, unseen = _check(feature, column)
        is_number = isinstance(feature, Number)
        is_tick_box = isinstance(feature, Category) and not feature.mode and len(feature.levels) < 2
        if not (is_tick_box or schema.is_trend(feature)):  # one visit has no trends
            n_missing, n_expected = n_missing + missing, n_expected + 1
        blank = missing & _is_always_given(schema, feature)
        for kind, is_odd in ((_OUT_OF_RANGE if is_number else _UNKNOWN, unseen), (_BLANK, blank)):
            if is_odd.any():
                rows[kind] |= is_odd
                columns[kind][feature.name] = int(is_odd.sum())
                n_unseen += is_odd
                texts[is_odd & (n_unseen <= _MOST_NAMED)] += f"{feature.name} {kind}. "
    texts[n_unseen > _MOST_NAMED] += "Other columns are unusual too. "
    sparse = 2 * n_missing > n_expected
    texts[sparse] += "Most values are missing. "

    summary = [
        f"In {counted(int(rows[kind].sum()), 'row')} a column {kind}: "
        + some([f"{name} ({count:,})" for name, count in counts.most_common()])
        + "."
        for kind, counts in columns.items()
        if counts
    ]
    if sparse.any():
        summary.append(f"In {counted(int(sparse.sum()), 'row')} most values are missing.")
    lacking = {name for name in schema.optional_columns if not find_column(table.columns, name)}
    if lacking:
        names = some([f"'{name}'" for name in sorted(lacking)])
        summary.append(f"{source} has no column {names}, so every row is scored without it.")
    return RowWarnings(pd.Series(texts, table.index, "str", "warnings").str.rstrip(), summary)
