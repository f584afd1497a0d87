"""ROC, precision-recall and calibration curves of each class against the rest, from histograms."""

from typing import Any

import numpy as np

from flame_common.metrics import Floats
from flame_common.scores import bin_centres

_STEPS = 100  # along each axis of a stored curve
_FEWEST_ROWS = 5  # behind a point of a calibration curve
_ROWS_FOR_TEN_POINTS = 1000


def class_curves(histograms: Floats, classes: tuple[str, ...], noise: float = 0) -> dict[str, Any]:
    """Classes that have no test rows, or all of them, are left out."""
    return {
        name: {**_ranking(others, own), "calibration": _calibration(others, own, noise)}
        for name, (others, own) in zip(classes, histograms, strict=True)
        if others.sum() > 0 and own.sum() > 0
    }


def _at_or_above(counts: Floats) -> Floats:
    """From the highest threshold down. Noisy counts can be negative, but a curve cannot fall."""
    running = np.cumsum(np.append(0, counts[::-1]))
    return np.asarray(np.clip(np.maximum.accumulate(running), 0, counts.sum()))


def _ranking(others: Floats, own: Floats) -> dict[str, Any]:
    false, true = _at_or_above(others), _at_or_above(own)
    flagged = false + true
    false_rate, recall = false / false[-1], true / true[-1]
    precision = np.divide(true, flagged, out=np.ones_like(true), where=flagged > 0)
    # The first point in each square of a grid, and the last point of all.
    squares = np.floor(false_rate * _STEPS) + np.floor(recall * _STEPS)
    kept = np.append(np.unique(squares, return_index=True)[1], len(squares) - 1)
    return {
        "false_positive_rate": _rounded(false_rate[kept]),
        "recall": _rounded(recall[kept]),
        "precision": _rounded(precision[kept]),
        "average_precision": float(np.diff(recall) @ precision[1:]),
    }


def _calibration(others: Floats, own: Floats, noise: float) -> dict[str, Any]:
    """In even bands of probability: the mean probability, and how often the class was right."""
    both, centres = others + own, bin_centres(len(own))
    n_bands = 10 if both.sum() >= _ROWS_FOR_TEN_POINTS else 5
    band = np.minimum((centres * n_bands).astype(np.intp), n_bands - 1)

    def by_band(values: Floats) -> Floats:
        return np.bincount(band, values, n_bands).astype(np.float64)

    rows, sound = by_band(both), np.maximum(both, 0)
    deviation = noise * np.sqrt(2 * by_band(np.ones_like(both)))
    kept = rows >= _FEWEST_ROWS + 3 * deviation
    return {
        "predicted": _rounded(by_band(sound * centres)[kept] / by_band(sound)[kept]),
        "observed": _rounded(np.clip(by_band(own)[kept] / rows[kept], 0, 1)),
        "rows": np.rint(rows[kept]).astype(int).tolist(),
    }


def _rounded(values: Floats) -> Any:
    return values.round(4).tolist()
