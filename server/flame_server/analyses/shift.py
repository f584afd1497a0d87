"""How far a new cohort's features lie from the training rows'.

The model always scales by its training statistics, so a shift reaches it, and is worth knowing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from flame_common.data.schema import QUANTILE_LEVELS, Category, Feature, Number, Schema, numbers_of

# How far a model's share, in whole percent, can be from the true one. Near 0 that alone is a shift.
_ROUNDING = 0.01
_SMALL = 0.25  # standard deviations
_BULK = np.linspace(0.005, 0.995, 100).clip(0.15, 0.85)  # ranks, with the tails drawn in


@dataclass(frozen=True)
class Shift:
    feature: str
    of: str  # "mean", "winsorised mean", "share missing", or "share of" a level
    training: float
    here: float
    difference: float  # standardised difference; by convention 0.1 is negligible and 0.5 is large


def find_shifts(schema: Schema, table: pd.DataFrame, source: str) -> list[Shift]:
    """Each feature's largest shift, the largest first."""
    largest = []
    for feature, column in schema.columns(table, source):
        if isinstance(feature, Number):
            column = pd.Series(numbers_of(feature, column, source))
            shifts = _of_number(feature, column)
        else:
            shifts = _of_category(feature, column)
        if feature.gaps is not None:
            shifts.append(_of_share(feature.name, "missing", feature.gaps, column.isna().mean()))
        if shifts:
            largest.append(max(shifts, key=_size))
    return sorted(largest, key=_size, reverse=True)


def is_rough(feature: Feature) -> bool:
    """Whether its training statistics were released under ε."""
    if isinstance(feature, Number):
        return bool(feature.quantiles)
    return bool(feature.shares) and feature.mode is None and feature.gaps is None


def _size(shift: Shift) -> float:
    return abs(shift.difference)


def _of_number(feature: Number, values: pd.Series) -> list[Shift]:
    if not values.count():
        return []
    if is_rough(feature) and not set(feature.quantiles) <= {0, 1}:
        # Noise in empty bins gives long false tails, which decide the mean and the scale.
        bulk = np.interp(_BULK, QUANTILE_LEVELS, feature.quantiles)
        if bulk[0] < bulk[-1]:
            training, here = float(bulk.mean()), float(values.clip(bulk[0], bulk[-1]).mean())
            difference = (here - training) / float(bulk.std())
            return [Shift(feature.name, "winsorised mean", training, here, difference)]
    # The training mean was taken within the limits, so a long tail alone is no shift.
    held = float(values.clip(*feature.limits or ()).mean())
    mean = held if abs(held - feature.mean) < _SMALL * feature.scale else float(values.mean())
    return [Shift(feature.name, "mean", feature.mean, mean, (mean - feature.mean) / feature.scale)]


def _of_category(feature: Category, column: pd.Series) -> list[Shift]:
    # Where the mode is unset, the training shares are of all rows, missing values included.
    column = column.dropna() if feature.mode else column
    if not feature.shares or column.empty:
        return []
    found = feature.positions(column)
    here = np.bincount(found + 1, minlength=len(feature.levels) + 1) / len(column)
    shares = zip(feature.levels, feature.shares, here[1:], strict=True)
    shifts = [_of_share(feature.name, f"of '{level}'", *both) for level, *both in shares]
    rest = max(0.0, round(1 - sum(feature.shares), 6))
    if is_rough(feature) and here[0] <= rest:  # the rest then holds every level's noise
        return shifts
    return [*shifts, _of_share(feature.name, "of no known level", rest, here[0])]


def _of_share(feature: str, what: str, training: float, here: float) -> Shift:
    """Cohen's h, which stays finite where either share is 0 or 1."""
    nearest = np.clip(here, training - _ROUNDING, training + _ROUNDING)
    h = 2 * (np.arcsin(np.sqrt(here)) - np.arcsin(np.sqrt(nearest)))
    return Shift(feature, f"share {what}", training, float(here), float(h))
