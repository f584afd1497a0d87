"""Intervals of a model's figures, and McNemar's test."""

from typing import NamedTuple

import numpy as np

from flame_common.numerics.metrics import Floats, label_metrics

_RESAMPLES = 1000
_NOISE_LEARNT = 15  # a model's effective parameters, each worth one squared standard error
Z = 1.959964  # standard deviations either side that hold 95%
LEAST_SQUARES = 0.5  # as of half a patient who is wrong, so that a perfect figure is not certain


class Estimate(NamedTuple):
    value: float
    interval: list[float]

    def times(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, sorted(end * factor for end in self.interval))


def wald(value: float, variance: float) -> Estimate:
    value, half = float(value), Z * float(variance) ** 0.5
    return Estimate(value, [value - half, value + half])


def label_intervals(
    confusion: Floats, seed: int, noise: Floats | float = 0, rows_a_patient: float = 1
) -> dict[str, list[float]]:
    """95% intervals of `label_metrics` by the Bayesian bootstrap, with `noise` in each count.

    A patient's rows count as one, as if they were all right or all wrong together. The lower end
    imagines one more patient wrong, and the upper end one more right, since a bootstrap could not
    draw an error that has not been seen. For accuracy that is Clopper and Pearson's interval.
    """
    rng, counts = np.random.default_rng(seed), confusion / rows_a_patient
    draws = rng.gamma(counts, size=(_RESAMPLES, *counts.shape))
    right, is_present = np.eye(len(counts)), counts.any(axis=1, keepdims=True)
    ends = []
    for cells, percent in (((1 - right) * is_present, 2.5), (right * is_present, 97.5)):
        imagined = rng.gamma(cells / max(cells.sum(), 1), size=draws.shape)
        resampled = label_metrics(np.maximum(rng.normal(draws + imagined, noise), 0))
        ends.append({name: float(np.percentile(each, percent)) for name, each in resampled.items()})
    low, high = ends
    return {
        name: [min(low[name], float(value)), max(high[name], float(value))]
        for name, value in label_metrics(confusion).items()
    }


def normal_interval(share: float, variance: float) -> list[float]:
    low, high = wald(share, variance).interval
    return [max(0.0, low), min(1.0, high)]


def across_folds(auc: float, interval: list[float]) -> list[float]:
    """Widen a cross-validated AUC's interval, since each patient also trains the others' models.

    That doubles the variance where the models have learnt only noise, and adds little where the
    AUC is many standard errors from one half (Bates, Hastie and Tibshirani, 2024, give the cause).
    """
    signal = (2 * Z * (auc - 0.5) / (interval[1] - interval[0])) ** 2
    factor = (1 + _NOISE_LEARNT / (_NOISE_LEARNT + signal)) ** 0.5
    return [min(max(auc + factor * (end - auc), 0.0), 1.0) for end in interval]


def wilson_interval(right: float, rows: float, noise: float = 0) -> tuple[float, float]:
    """A share's 95% interval. Unlike a bootstrap's, it is not empty when all rows agree.

    `noise` is the standard deviation that protective noise gives the share.
    """
    share, middle = right / rows, (right + Z**2 / 2) / (rows + Z**2)
    half = Z * (right * (1 - share) + Z**2 / 4) ** 0.5 / (rows + Z**2)
    below, above = np.hypot([share - middle + half, middle + half - share], Z * noise).tolist()
    return max(0.0, float(share - below)), min(1.0, float(share + above))


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value, from the rows that just one of two models gets right."""
    rows = only_first + only_second
    counts = np.arange(1, min(only_first, only_second) + 1)
    log_ways = np.cumsum(np.log(np.append(1, (rows - counts + 1) / counts)))
    return min(1.0, 2 * float(np.exp(log_ways - rows * np.log(2)).sum()))
