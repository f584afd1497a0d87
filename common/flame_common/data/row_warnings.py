"""Rows that are unlike the training rows, so that their predictions deserve less trust."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.system.terminal import counted, some
from flame_common.tables import to_numbers

# No site is asked for its minimum or maximum, which is one patient's value.
_STANDARD_DEVIATIONS = 5
_MOST_NAMED = 3  # columns in one row's warning
_OUT_OF_RANGE, _UNKNOWN = "is out of the training range", "has an unknown category"


@dataclass(frozen=True)
class RowWarnings:
    texts: pd.Series  # for each row; empty where there is nothing to say
    summary: list[str]  # a sentence for each kind of warning that was given


def training_range(feature: Number) -> tuple[float, float]:
    # A rare yes lies many standard deviations from the mean, and is still an ordinary value.
    margin = _STANDARD_DEVIATIONS * feature.scale
    low, high = feature.limits or (feature.mean, feature.mean)
    return feature.two_codes or (min(low, feature.mean - margin), max(high, feature.mean + margin))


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
    rows = {kind: np.zeros(len(table), bool) for kind in (_OUT_OF_RANGE, _UNKNOWN)}
    columns: dict[str, Counter[str]] = {kind: Counter() for kind in rows}
    for feature, column in schema.columns(table, source):
        missing, unseen = _check(feature, column)
        is_number = isinstance(feature, Number)
        is_tick_box = isinstance(feature, Category) and not feature.mode and len(feature.levels) < 2
        if not (is_tick_box or schema.is_trend(feature)):  # one visit has no trends
            n_missing, n_expected = n_missing + missing, n_expected + 1
        if unseen.any():
            kind = _OUT_OF_RANGE if is_number else _UNKNOWN
            rows[kind] |= unseen
            columns[kind][feature.name] = int(unseen.sum())
            n_unseen += unseen
            texts[unseen & (n_unseen <= _MOST_NAMED)] += f"{feature.name} {kind}. "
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
    return RowWarnings(pd.Series(texts, table.index, "str", "warnings").str.rstrip(), summary)
