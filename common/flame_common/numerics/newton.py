"""Newton's method on noisy sums, for a convex loss.

The Hessian is rough and rarely measured, so secant updates correct it (L-BFGS: Nocedal and Wright,
2006, section 7.2). The caller evaluates each `trial`, so several descents can share a round trip.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Solve = Callable[[Floats], Floats]  # multiplies by an approximate inverse Hessian

_SIGNIFICANT = 3 * 2**0.5  # three standard deviations of a difference of two noisy numbers
_AT_FLOOR, _NEAR_FLOOR = 2.0, 8.0  # Newton decrements, as multiples of what noise alone gives


@dataclass(frozen=True)
class Point:
    weights: Floats
    loss: float
    gradient: Floats


@dataclass(frozen=True)
class Noise:
    """Standard deviations of a `Point`'s numbers."""

    loss: float
    gradient: Floats


class Descent:
    """Ends once a step would gain no more than `tolerance`, or than noise would seem to.

    A caller that has only gradients gives a loss of NaN, and the `longest` step in any one weight.
    """

    def __init__(
        self, start: Floats, solve: Solve, noise: Noise, tolerance: float, longest: float = np.inf
    ) -> None:
        self.trial = start
        self.is_done = False
        self._solve, self._noise, self._tolerance = solve, noise, tolerance
        self._longest = longest
        self._accepted = Point(start, np.inf, np.zeros_like(start))
        self._pairs: list[tuple[Floats, Floats]] = []  # steps, and the gradient's change over each
        self._scale = 1.0
        self._estimates: list[Floats] = []
        draws = np.random.default_rng(0).normal(size=(4, *start.shape))
        self._samples_of_noise = draws * noise.gradient

    @property
    def weights(self) -> Floats:
        """The mean of the steps taken near the noise floor, or else the last accepted weights."""
        return np.asarray(np.mean(self._estimates or [self._accepted.weights], axis=0))

    @property
    def averaged(self) -> int:
        """How many steps `weights` is the mean of."""
        return len(self._estimates)

    def advance(self, loss: float, gradient: Floats) -> bool:
        """Choose the next trial, given the sums at this one. False if it was a step too far."""
        last = self._accepted
        step = self.trial - last.weights
        before, after = np.vdot(step, last.gradient), np.vdot(step, gradient)
        least_slope = _SIGNIFICANT * np.linalg.norm(step * self._noise.gradient)
        if np.isnan(loss):  # as if it were quadratic
            has_risen = after + before > least_slope
        else:
            has_risen = loss - last.loss > _SIGNIFICANT * self._noise.loss
        # A convex loss that still slopes down has fallen, whatever its noisy value says.
        if after > 0 and has_risen:
            self.trial = last.weights + step * np.clip(before / (before - after), 0.02, 0.5)
            return False
        if after - before > least_slope:
            change = gradient - last.gradient
            self._pairs.append((step, change))
            self._scale = float((after - before) / np.vdot(change, self._solve(change)))
        self._accepted = Point(self.trial, loss, gradient)
        self._step_from(self._accepted)
        return True

    def _step_from(self, point: Point) -> None:
        step = self._inverse_hessian(point.gradient)
        self.trial = point.weights - step / max(np.abs(step).max() / self._longest, 1)
        decrement = np.vdot(step, point.gradient) - self._tolerance
        floor = np.mean([np.vdot(n, self._inverse_hessian(n)) for n in self._samples_of_noise])
        self._estimates = [*self._estimates, self.trial] if decrement <= _NEAR_FLOOR * floor else []
        self.is_done = bool(decrement <= _AT_FLOOR * floor)

    def _inverse_hessian(self, gradient: Floats) -> Floats:
        """The two-loop recursion."""
        shares = []
        for step, change in reversed(self._pairs):
            shares.append(np.vdot(step, gradient) / np.vdot(step, change))
            gradient = gradient - shares[-1] * change
        result = self._scale * self._solve(gradient)
        for (step, change), share in zip(self._pairs, reversed(shares), strict=True):
            result = result + (share - np.vdot(change, result) / np.vdot(step, change)) * step
        return result


def positive_definite(hessian: Floats, noise: Floats) -> Floats:
    """Raise each eigenvalue to the size of those of the noise, below which it tells nothing.

    `noise` is the standard deviation on the diagonal; elsewhere it is the geometric mean of two.
    """
    units = np.sqrt(np.outer(noise, noise))
    values, vectors = np.linalg.eigh(hessian / units)
    return np.asarray((vectors * np.maximum(values, np.sqrt(len(noise)))) @ vectors.T * units)
