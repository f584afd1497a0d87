"""For each kind of outcome, a scale on which the features' effects nearly add."""

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.scores import log_of

Floats = NDArray[np.float64]
_MOST_LOG_ODDS = 300


class Link:
    """The predictions' own scale."""

    def scores(self, predictions: Floats) -> Floats:
        return predictions

    def predictions(self, scores: Floats) -> Floats:
        return scores

    def changes(self, predictions: Floats, moves: Floats) -> Floats:
        """What small moves in the scores add, on average over the predictions' second axis."""
        return moves


class _Logit(Link):
    def scores(self, predictions: Floats) -> Floats:
        return log_of(predictions) - log_of(1 - predictions)

    def predictions(self, scores: Floats) -> Floats:
        return np.asarray((1 + np.tanh(scores / 2)) / 2)

    def changes(self, predictions: Floats, moves: Floats) -> Floats:
        return np.asarray(moves * (predictions * (1 - predictions)).mean(axis=1, keepdims=True))


class _Softmax(Link):
    def scores(self, predictions: Floats) -> Floats:
        logs = log_of(predictions)
        return np.asarray(logs - logs.mean(axis=-1, keepdims=True))

    def predictions(self, scores: Floats) -> Floats:
        """Centred scores need no maximum, which NumPy is slow to take along a short axis."""
        odds = np.exp(scores.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
        odds /= np.einsum("...c->...", odds)[..., None]
        return np.asarray(odds)

    def changes(self, predictions: Floats, moves: Floats) -> Floats:
        slope = predictions.mean(axis=1)[..., None] * np.eye(predictions.shape[2])
        slope -= predictions.mT @ predictions / predictions.shape[1]
        return np.asarray(moves @ slope)


LINKS: dict[str, Link] = {"classes": _Softmax(), "survival": _Logit(), "continuous": Link()}
