"""Metrics from confusion matrices and score histograms, as scikit-learn defines them.

Every function takes any number of leading axes, so a bootstrap is one call.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_RESAMPLES = 1000


def _ratio(numerator: Any, denominator: Any) -> Floats:
    return np.asarray(numerator / np.where(denominator == 0, np.inf, denominator), np.float64)


def class_metrics(confusion: NDArray[Any]) -> dict[str, Floats]:
    right = np.diagonal(confusion, axis1=-2, axis2=-1)
    support, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    return {
        "precision": _ratio(right, predicted),
        "recall": _ratio(right, support),
        "f1": _ratio(2 * right, support + predicted),
    }


def label_metrics(confusion: NDArray[Any]) -> dict[str, Floats]:
    confusion = confusion.astype(np.float64)
    by_class = class_metrics(confusion)
    support, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    rows, right = support.sum(axis=-1), np.trace(confusion, axis1=-2, axis2=-1)
    occurring = (support + predicted > 0).sum(axis=-1)
    by_chance = (support * predicted).sum(axis=-1)
    variances = (rows**2 - (support**2).sum(axis=-1)) * (rows**2 - (predicted**2).sum(axis=-1))
    return {
        "accuracy": _ratio(right, rows),
        "balanced_accuracy": _ratio(by_class["recall"].sum(axis=-1), (support > 0).sum(axis=-1)),
        "macro_f1": _ratio(by_class["f1"].sum(axis=-1), occurring),
        "weighted_f1": _ratio((by_class["f1"] * support).sum(axis=-1), rows),
        "precision": _ratio(by_class["precision"].sum(axis=-1), occurring),
        "recall": _ratio(by_class["recall"].sum(axis=-1), occurring),
        "kappa": _ratio(right * rows - by_chance, rows**2 - by_chance),
        "mcc": _ratio(right * rows - by_chance, np.sqrt(variances)),
    }


def auc(others: NDArray[Any], own: NDArray[Any]) -> Floats:
    """The chance that one of a class's own rows outscores another row; a shared bin is a tie."""
    beaten = np.cumsum(others, axis=-1) - others / 2
    pairs = own.sum(axis=-1) * others.sum(axis=-1)
    return np.clip(_ratio((own * beaten).sum(axis=-1), pairs), 0, 1)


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
