"""A logistic regression of one or two parameters, by Newton's method on noisy sums."""

import numpy as np

from flame_common.computations.calibration import MAX_LOG_ODDS
from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import log_of

_LONGEST_STEP = 8.0  # in any row's log-odds; where the loss is flat, Newton's has no limit
# Squared lengths of a last step, in standard errors. That step is still taken.
_SETTLED, _SETTLED_EXACTLY = 0.02, 1e-8
_LEAST_LOSS = 2 * np.log(2)  # of two rows in the wrong order; under it, the classes are separated
_SANDWICH_SPREAD = 0.25  # how far a sandwich variance tends to be from the model's, as a share


def log_odds(risks: Floats) -> Floats:
    return np.clip(log_of(risks) - log_of(1 - risks), -MAX_LOG_ODDS, MAX_LOG_ODDS)


def risk_at(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def newton_sums(
    scores: Floats, inputs: Floats, size: int, outcomes: Floats, weights: Floats
) -> dict[str, Floats]:
    """At the log-odds `scores` [model, row], for `size` parameters that multiply 1 and `inputs`."""
    risks = risk_at(scores)

    def moments(terms: Floats, count: int) -> Floats:
        return np.column_stack([(terms * inputs**power) @ weights for power in range(count)])

    return {
        "loss": (np.logaddexp(0, scores) - outcomes * scores) @ weights,
        "gradient": moments(risks - outcomes, size),
        "curvature": moments(risks * (1 - risks), 2 * size - 1),
    }


class NewtonFit:
    """Give `step` the `newton_sums` at `point` until it `is_done`.

    `noise` is the standard deviation in a sum to which a row adds at most 1.
    """

    def __init__(self, start: Floats, noise: float) -> None:
        self.point, self.is_done = start, False
        self._noise, self._best, self._least_loss = noise, start, np.inf
        self._inverse: Floats | None = None

    def step(self, loss: float, gradient: Floats, curvature: Floats, loss_bound: float) -> None:
        if self.is_done:
            return
        if loss > self._least_loss + 5 * self._noise * loss_bound + 1e-9:  # the step overshot
            self.point = (self.point + self._best) / 2
            return
        self._best, self._least_loss, size = self.point, loss, len(gradient)
        hessian = curvature[np.add.outer(np.arange(size), np.arange(size))]
        values, vectors = np.linalg.eigh(hessian)
        # The curvature's noise is a quarter of `noise`, so this is three standard deviations.
        least = max(0.75 * self._noise, 1e-9)
        inverse = vectors / np.maximum(values, least) @ vectors.T
        step = inverse @ gradient
        self.point = self.point - step / max(1, np.abs(step).sum() / _LONGEST_STEP)
        of_noise = 3 * self._noise**2 * np.trace(inverse)
        self.is_done = step @ gradient < (_SETTLED + of_noise if self._noise else _SETTLED_EXACTLY)
        if self.is_done and values[0] > least and (size == 1 or loss > _LEAST_LOSS):
            self._inverse = inverse

    def variance(
        self, rows_a_patient: float, scatter: Floats | None = None, weight: float = 1
    ) -> float | None:
        """Of the last parameter, with the noise. None if the sums show no finite estimate.

        Rows with weights need a sandwich: the `scatter` of their gradients, shaped as a curvature.
        Where noise may have lowered that, it is drawn to what rows of a typical `weight` give.
        """
        if (inverse := self._inverse) is None:
            return None
        own, size = inverse[-1], np.arange(len(inverse))
        sampling = own[-1]
        if scatter is not None:
            usual, sandwich = weight * sampling, own @ scatter[np.add.outer(size, size)] @ own
            blur = self._noise * np.linalg.norm(np.convolve(own, own)) / (_SANDWICH_SPREAD * usual)
            sampling = max(usual + (sandwich - usual) / (1 + blur**2), sandwich, 0)
        return float(rows_a_patient * sampling + self._noise**2 * own @ own)
