"""Intervals of a model's figures, and McNemar's test."""

import numpy as np

from flame_common.numerics.metrics import Floats, label_metrics

_RESAMPLES = 1000
_Z = 1.959964  # standard deviations either side that hold 95%


def label_intervals(confusion: Floats, seed: int, noise: float = 0) -> dict[str, list[float]]:
    """95% bootstrap intervals of `label_metrics`, with `noise` in each count.

    Drawing rows with replacement is the same as drawing their cells from a multinomial.
    """
    rng, rows = np.random.default_rng(seed), max(round(confusion.sum()), 1)
    draws = rng.multinomial(rows, confusion.ravel() / rows, _RESAMPLES)
    noisy = np.maximum(rng.normal(draws, noise), 0).reshape(_RESAMPLES, *confusion.shape)
    resampled = label_metrics(noisy)
    return {name: np.percentile(each, [2.5, 97.5]).tolist() for name, each in resampled.items()}


def normal_interval(share: float, variance: float) -> list[float]:
    half = _Z * variance**0.5
    return [max(0.0, share - half), min(1.0, share + half)]


def wilson_interval(right: float, rows: float, noise: float = 0) -> tuple[float, float]:
    """A share's 95% interval. Unlike a bootstrap's, it is not empty when all rows agree.

    `noise` is the standard deviation that protective noise gives the share.
    """
    share, middle = right / rows, (right + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * (right * (1 - share) + _Z**2 / 4) ** 0.5 / (rows + _Z**2)
    below, above = np.hypot([share - middle + half, middle + half - share], _Z * noise).tolist()
    return max(0.0, share - below), min(1.0, share + above)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value, from the rows that just one of two models gets right."""
    rows = only_first + only_second
    counts = np.arange(1, min(only_first, only_second) + 1)
    log_ways = np.cumsum(np.log(np.append(1, (rows - counts + 1) / counts)))
    return min(1.0, 2 * float(np.exp(log_ways - rows * np.log(2)).sum()))
