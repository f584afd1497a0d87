"""ROC, precision-recall and calibration curves of a class against the rest, from histograms."""

import numpy as np

from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import probabilities_at
from flame_common.scoring.figures import CalibrationPoints, Curves

_STEPS = 100  # along each axis of a stored curve
_POINTS_IN_A_WIDE_BIN = 16
# In standard deviations of noise. With fewer rows in a class, wide bins bias its precision down.
_ROWS_FOR_PRECISION = 80
_FEWEST_ROWS = 5  # behind a point of a calibration curve
_ROWS_FOR_TEN_BANDS = 1000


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


def class_curves(histogram: Floats, calibration: CalibrationPoints, noise: float) -> Curves:
    """`histogram` holds the other rows [0] and the class's own [1], with `noise` in each count."""
    false, true = (cumulative(side[::-1], side.sum()) for side in histogram)
    if noise:  # precision is not linear between thresholds (Davis and Goadrich, 2006)
        edges = np.arange(len(true))
        points = np.linspace(0, edges[-1], edges[-1] * _POINTS_IN_A_WIDE_BIN + 1)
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
        "false_positive_rate": _rounded(false_rate[kept]),
        "recall": _rounded(recall[kept]),
        "precision": _rounded(precision[kept]),
        "average_precision": float(np.diff(recall) @ precision[1:]) if is_reliable else None,
        "calibration": calibration,
    }


def calibration_bands(rows: float) -> int:
    return 10 if rows >= _ROWS_FOR_TEN_BANDS else 5


def calibration_points(counts: Floats, offsets: Floats, noise: Floats | float) -> CalibrationPoints:
    """In even bands of probability: the mean probability, and how often the class was right.

    `offsets` are the summed distances of a band's probabilities from its middle, and `noise` is
    the standard deviation in each of its two `counts`.
    """
    rows, half_width = counts.sum(axis=0), 0.5 / len(offsets)
    middles = np.linspace(half_width, 1 - half_width, len(offsets))
    kept = rows >= _FEWEST_ROWS + 3 * np.sqrt(2) * noise
    mean_offsets = np.clip(offsets[kept] / rows[kept], -half_width, half_width)
    return {
        "predicted": _rounded(middles[kept] + mean_offsets),
        "observed": _rounded(np.clip(counts[1, kept] / rows[kept], 0, 1)),
        "rows": np.rint(rows[kept]).astype(int).tolist(),
    }


def calibration_of_histogram(histogram: Floats, noise: float) -> CalibrationPoints:
    """From `score_histograms` alone, with each row at the middle of its bin."""
    n_bins, n_bands = histogram.shape[1], calibration_bands(histogram.sum())
    centres = probabilities_at((np.arange(n_bins) + 0.5) / n_bins)
    band = np.minimum(np.floor(centres * n_bands), n_bands - 1)
    in_band = band[:, None] == np.arange(n_bands)
    offsets = histogram.sum(axis=0) * (centres - (band + 0.5) / n_bands) @ in_band
    return calibration_points(histogram @ in_band, offsets, noise * np.sqrt(in_band.sum(axis=0)))


def _rounded(values: Floats) -> list[float]:
    return [round(value, 4) for value in values.tolist()]
