"""Statistics of predictions that add across sites."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

SCORE_BINS = 2048
_LOGIT_LIMIT = 36.0  # float64 cannot tell a probability beyond it from 1


def softmax(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over the last axis, class by class: NumPy reduces a short axis several times slower."""
    odds = np.exp(scores - reduce(np.maximum, np.moveaxis(scores, -1, 0))[..., None])
    return np.asarray(odds / reduce(np.add, np.moveaxis(odds, -1, 0))[..., None])


def log_of(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log(np.maximum(probabilities, 1e-15))


def balanced_weights(class_counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weights that give each class present the same total, and the rows a mean of 1."""
    present = class_counts > 0
    return np.asarray(present * class_counts.sum() / np.maximum(present.sum() * class_counts, 1))


def confusion(
    labels: NDArray[np.intp], predicted: NDArray[np.intp], n_classes: int
) -> NDArray[np.intp]:
    """Counts by true class (rows) and predicted class (columns)."""
    cells = np.bincount(labels * n_classes + predicted, minlength=n_classes**2)
    return cells.reshape(n_classes, n_classes)


def log_losses(labels: NDArray[np.intp], probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """The total log loss of each true class."""
    own = probabilities[np.arange(len(labels)), labels]
    return np.bincount(labels, -log_of(own), probabilities.shape[1]).astype(np.float64)


def score_positions(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """From 0 to 1, even in asinh(logit): fine near one half, yet 0.9999 is well below 0.99999."""
    with np.errstate(divide="ignore"):
        logits = np.log(probabilities) - np.log1p(-np.minimum(probabilities, 1))
    spread = np.arcsinh(np.clip(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT)) / np.arcsinh(_LOGIT_LIMIT)
    return np.asarray((spread + 1) / 2)


def probabilities_at(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """The inverse of `score_positions`."""
    return np.asarray(1 / (1 + np.exp(-np.sinh((2 * positions - 1) * np.arcsinh(_LOGIT_LIMIT)))))
