"""ROC and precision-recall curves of a class against the rest, from histograms."""

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.metrics import Floats
from flame_common.scoring.figures import CalibrationPoints, Curves, rounded

_STEPS = 100  # along each axis of a stored curve
_POINTS_IN_A_WIDE_BIN = 16
# In standard deviations of noise. With fewer rows in a class, wide bins bias its precision down.
_ROWS_FOR_PRECISION = 80


def cumulative(counts: Floats, total: float) -> Floats:
    """The rows below each edge of a noisy histogram, rising from 0 to the known `total`.

    Clipping the negative counts instead would add rows to every empty bin.
    """
    running = np.cumsum(np.append(0, counts + (total - counts.sum()) / len(counts)))
    return np.concatenate([[0], np.clip(monotone(running)[1:-1], 0, total), [total]])


def monotone(values: Floats) -> Floats:
    """Made monotone along the last axis, with no lean up or down."""
    below = np.minimum.accumulate(values[..., ::-1], axis=-1)[..., ::-1]
    return np.asarray((np.maximum.accumulate(values, axis=-1) + below) / 2)


def class_curves(
    histogram: Floats,
    calibration: CalibrationPoints,
    noise: float,
    ties: NDArray[np.bool_] | None = None,
) -> Curves:
    """`histogram` holds the other rows [0] and the class's own [1], with `noise` in each count.

    `ties` marks the bins whose rows have one score, so that no threshold parts them.
    """
    false, true = (cumulative(side[::-1], side.sum()) for side in histogram)
    if noise:  # precision is not linear between thresholds (Davis and Goadrich, 2006)
        edges = np.arange(len(true))
        points = np.linspace(0, edges[-1], edges[-1] * _POINTS_IN_A_WIDE_BIN + 1)
        if ties is not None:
            in_a_tie = np.append(ties[::-1], False)[points.astype(int)] & (points % 1 > 0)
            points = points[~in_a_tie]
        false, true = np.interp(points, edges, false), np.interp(points, edges, true)
    flagged = false + true
    false_rate, recall = false / false[-1], true / true[-1]
    precision = np.divide(true, flagged, out=np.ones_like(true), where=flagged > 0)
    if noise:  # or the curve would start with a perfect precision that nothing has shown
        precision[flagged == 0] = precision[flagged > 0][0]
    # The first point in each square of a grid, and the last point of all.
    squares = np.floor(false_rate * _STEPS) + np.floor(recall * _STEPS)
    kept = np.append(np.unique(squares, return_index=True)[1], len(squares) - 1)
    is_reliable = true[-1] >= _ROWS_FOR_PRECISION * noise
    return {
        "false_positive_rate": rounded(false_rate[kept]),
        "recall": rounded(recall[kept]),
        "precision": rounded(precision[kept]),
        "average_precision": float(np.diff(recall) @ precision[1:]) if is_reliable else None,
        "calibration": calibration,
    }
