"""A model's figures with their uncertainty: intervals, and McNemar's test."""

from typing import Any

import numpy as np

from flame_common.metrics import Floats, auc, class_metrics, label_metrics

_RESAMPLES = 1000
_Z = 1.959964  # deviations either side that hold 95%


def _resample(counts: Floats, noise: float, rng: np.random.Generator) -> Floats:
    """Drawing rows with replacement is the same as drawing their cells from a multinomial."""
    sound = np.maximum(counts, 0)
    rows = max(round(sound.sum()), 1)
    draws = rng.multinomial(rows, sound.ravel() / max(sound.sum(), 1e-9), _RESAMPLES)
    # Noisy counts can be negative. Keeping that, and adding noise afresh, keeps draws centred.
    around = draws.reshape(_RESAMPLES, *counts.shape) + (counts - sound)
    return np.asarray(around + rng.normal(0, noise, around.shape) if noise else around)


def _interval(resampled: Floats) -> Floats:
    return np.percentile(resampled, [2.5, 97.5])


def summarise(
    confusion: Floats, histograms: Floats, classes: tuple[str, ...], seed: int, noise: float = 0
) -> dict[str, Any]:
    """One model's figures with 95% bootstrap intervals. An AUC that is undefined is None.

    `noise` is the deviation of the protective noise in each count, which widens the intervals.
    """
    confusion = np.rint(np.maximum(confusion, 0))
    rng = np.random.default_rng(seed)
    figures: dict[str, Any] = {name: float(v) for name, v in label_metrics(confusion).items()}
    resampled = label_metrics(np.maximum(_resample(confusion, noise, rng), 0))
    intervals = {name: _interval(values).tolist() for name, values in resampled.items()}

    aucs, auc_intervals = {}, []
    for name, histogram in zip(classes, histograms, strict=True):
        others, own = histogram[:, histogram.any(axis=0)]
        if others.sum() > 0 and own.sum() > 0:
            aucs[name] = float(auc(others, own))
            auc_intervals.append(
                _interval(auc(_resample(others, noise, rng), _resample(own, noise, rng)))
            )
    figures["roc_auc"] = float(np.mean(list(aucs.values()))) if aucs else None
    # Histograms do not say how the classes' AUCs covary, so they are taken to move together:
    # exact for two classes, and on the wide side for more.
    intervals["roc_auc"] = np.mean(auc_intervals, axis=0).tolist() if aucs else None

    by_class = class_metrics(confusion)
    per_class = {
        name: {
            **{metric: float(values[index]) for metric, values in by_class.items()},
            "roc_auc": aucs.get(name),
            "support": int(confusion[index].sum()),
        }
        for index, name in enumerate(classes)
    }
    return {
        **figures,
        "intervals": intervals,
        "per_class": per_class,
        "confusion": confusion.astype(int).tolist(),
    }


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value, from the rows that just one of two models gets right."""
    rows = only_first + only_second
    counts = np.arange(1, min(only_first, only_second) + 1)
    log_ways = np.cumsum(np.log(np.append(1, (rows - counts + 1) / counts)))
    return min(1.0, 2 * float(np.exp(log_ways - rows * np.log(2)).sum()))


def wilson_interval(right: float, rows: float) -> tuple[float, float]:
    """A share's 95% interval. Unlike a bootstrap's, it is not empty when all rows agree."""
    middle = right + _Z**2 / 2
    half = _Z * (right * (rows - right) / rows + _Z**2 / 4) ** 0.5
    return max(0.0, (middle - half) / (rows + _Z**2)), min(1.0, (middle + half) / (rows + _Z**2))
