"""Piecewise-linear functions of single inputs, and the additive model that is a sum of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.scores import softmax

Floats = NDArray[np.float64]


def curve_at(values: NDArray[np.floating], knots: Floats, heights: Floats) -> Floats:
    """Flat beyond the knots. There is a height for each knot, and a last for a missing value."""
    values = values.astype(np.float64)
    return np.where(np.isnan(values), heights[-1], np.interp(values, knots, heights[:-1]))


def terms_at(
    inputs: NDArray[np.floating], knots: Floats, positions: NDArray[np.intp], heights: Floats
) -> Floats:
    """A column for each curve, which has the position of its input and a row of `heights`."""
    curves = zip(positions, heights, strict=True)
    return np.array([curve_at(inputs[:, at], knots[at], own) for at, own in curves]).T


@dataclass(frozen=True)
class Additive:
    knots: Floats  # [input, knot]; one may repeat, and then has the same heights
    heights: Floats  # [input, knot + 1, class]
    intercepts: Floats

    def logits(self, inputs: NDArray[np.floating]) -> Floats:
        """Without the intercepts."""
        logits = np.zeros((len(self.intercepts), len(inputs)))
        for at in np.flatnonzero(self.heights.any(axis=(1, 2))):
            for total, heights in zip(logits, self.heights[at].T, strict=True):
                total += curve_at(inputs[:, at], self.knots[at], heights)
        return logits.T

    def probabilities(self, inputs: NDArray[np.float32]) -> Floats:
        return softmax(self.scores(inputs))

    def scores(self, inputs: NDArray[np.float32]) -> Floats:
        return self.logits(inputs) + self.intercepts

    def fits(self, n_inputs: int, n_classes: int) -> bool:
        """Whether it has the shapes, and gives finite logits for any input whatever."""
        arrays = (self.knots, self.heights, self.intercepts)
        if not all(a.dtype == np.float64 and (np.abs(a) < 1e30).all() for a in arrays):
            return False
        if self.knots.ndim != 2 or len(self.knots) != n_inputs or not self.knots.size:
            return False
        steps = np.diff(self.knots)
        return bool(
            ((steps == 0) | (steps > 1e-100)).all()
            and self.heights.shape == (n_inputs, self.knots.shape[1] + 1, n_classes)
            and self.intercepts.shape == (n_classes,)
        )
