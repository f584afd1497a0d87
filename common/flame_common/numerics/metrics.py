"""Metrics from confusion matrices and score histograms, as scikit-learn defines them.

Every function takes any number of leading axes, so a bootstrap is one call.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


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
    recall = _ratio(by_class["recall"].sum(axis=-1), (support > 0).sum(axis=-1))
    by_chance = (support * predicted).sum(axis=-1)
    variances = (rows**2 - (support**2).sum(axis=-1)) * (rows**2 - (predicted**2).sum(axis=-1))
    return {
        "accuracy": _ratio(right, rows),
        "balanced_accuracy": recall,
        "macro_f1": _ratio(by_class["f1"].sum(axis=-1), occurring),
        "weighted_f1": _ratio((by_class["f1"] * support).sum(axis=-1), rows),
        "precision": _ratio(by_class["precision"].sum(axis=-1), occurring),
        "recall": recall,  # a class with no rows has none
        "kappa": _ratio(right * rows - by_chance, rows**2 - by_chance),
        # Noisy counts are not whole, so a variance of zero can round to below it.
        "mcc": _ratio(right * rows - by_chance, np.sqrt(np.maximum(variances, 0))),
    }


def auc(others: NDArray[Any], own: NDArray[Any]) -> Floats:
    """The chance that one of a class's own rows outscores another row; a shared bin is a tie."""
    beaten = np.cumsum(others, axis=-1) - others / 2
    pairs = own.sum(axis=-1) * others.sum(axis=-1)
    return np.clip(_ratio((own * beaten).sum(axis=-1), pairs), 0, 1)
