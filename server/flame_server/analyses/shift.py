"""How far a new cohort's features lie from the training rows'.

The model always scales by its training statistics, so a shift reaches it, and is worth knowing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.schema import QUANTILE_LEVELS, Category, Feature, Number, Schema, numbers_of
from flame_common.numerics.counts import patient_weights
from flame_common.numerics.metrics import Floats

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


def find_shifts(
    schema: Schema, table: pd.DataFrame, source: str, patients: NDArray[np.intp]
) -> list[Shift]:
    """Each feature's largest shift, the largest first."""
    largest = []
    weights = patient_weights(patients) if schema.is_by_patient else np.ones(len(table))
    for feature, column in schema.columns(table, source):
        if isinstance(feature, Number):
            values = numbers_of(feature, column, source)
            column, shifts = pd.Series(values), _of_number(feature, values, weights)
        else:
            shifts = _of_category(feature, column, weights)
        if feature.gaps is not None:
            gaps = float(np.average(column.isna(), weights=weights))
            shifts.append(_of_share(feature.name, "missing", feature.gaps, gaps))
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


def _of_number(feature: Number, values: Floats, weights: Floats) -> list[Shift]:
    if not (is_given := ~np.isnan(values)).any():
        return []

    def mean_within(low: float = -np.inf, high: float = np.inf) -> float:
        return float(np.average(values[is_given].clip(low, high), weights=weights[is_given]))

    if is_rough(feature) and not set(feature.quantiles) <= {0, 1}:
        # Noise in empty bins gives long false tails, which decide the mean and the scale.
        bulk = np.interp(_BULK, QUANTILE_LEVELS, feature.quantiles)
        if bulk[0] < bulk[-1]:
            training, here = float(bulk.mean()), mean_within(bulk[0], bulk[-1])
            difference = (here - training) / float(bulk.std())
            return [Shift(feature.name, "winsorised mean", training, here, difference)]
    # The training mean was taken within the limits, so a long tail alone is no shift.
    held = mean_within(*feature.limits or ())
    mean = held if abs(held - feature.mean) < _SMALL * feature.scale else mean_within()
    return [Shift(feature.name, "mean", feature.mean, mean, (mean - feature.mean) / feature.scale)]


def _of_category(feature: Category, column: pd.Series, weights: Floats) -> list[Shift]:
    # Where the mode is unset, the training shares are of all rows, missing values included.
    weights = weights * column.notna().to_numpy() if feature.mode else weights
    if not (feature.shares and weights.any()):
        return []
    found = feature.positions(column)
    here = np.bincount(found + 1, weights, len(feature.levels) + 1) / weights.sum()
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
