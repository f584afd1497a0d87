"""ROC-AUC from a few wide, noisy bins, and one more sum that corrects it.

The histograms give approximate distribution functions of a class's score: F0 among the other rows
and F1 among its own. With DeLong's placement values under them, the one-step estimate is

    AUC = mean over own rows of F0(s) + mean over other rows of (1 − F1(s)) − AUC(F0, F1).

Its error is the product of the errors of F0 and F1, so wide bins and their noise nearly cancel.
The placement values' variances give the interval (DeLong, DeLong and Clarke-Pearson, 1988).

Axes of length 2 hold the other rows [0] and the class's own [1].
"""

import numpy as np

from flame_common.numerics.metrics import Floats, auc
from flame_common.numerics.scores import SCORE_BINS, score_positions
from flame_common.scoring.curves import cumulative, monotone
from flame_common.scoring.uncertainty import LEAST_SQUARES, Estimate, normal_interval

_ROWS_IN_A_BIN = 8
_ROWS_PER_NOISE_SD = 16  # under more noise than the default, a bin holds more rows
_MOST_BINS_A_SIDE = 64
_FEWEST_BINS = 4
_CROWDED = 2.5  # times its due
WIDTH_OF_A_TIE = 2e-4  # asking again about so narrow a bin would only average its noise
_USUAL_SCORES = score_positions(np.array([0.001, 0.999]))


class Distributions:
    """F0 and F1 of one class's score under each model, sharpened by one histogram after another.

    `shares` [model, side, knot] are the shares of rows below the `knots` [model, knot].
    """

    def __init__(self, rows: Floats, n_models: int, noise: float) -> None:
        self._rows, self._noise = rows, noise
        self.knots = np.tile(_USUAL_SCORES, (n_models, 1))
        self.shares = np.tile([0.0, 1.0], (n_models, 2, 1))
        self._is_guess = True

    def next_edges(self) -> Floats:
        """[model, edge]: bins of about equal mass, as far as is known."""
        below = np.pad(self._bins_due().cumsum(axis=1), ((0, 0), (1, 0)))
        steps = np.linspace(0, 1, max(_FEWEST_BINS, int(below[:, -1].min())) + 1)[1:-1]
        inner = [
            np.interp(steps, due / due[-1], at) for due, at in zip(below, self.knots, strict=True)
        ]
        return np.pad(np.sort(inner), ((0, 0), (1, 1)), constant_values=(0, 1))

    def add(self, edges: Floats, histograms: Floats, totals: Floats) -> None:
        """`histograms` are [model, side, bin]. Earlier knots stay, as one may part two ties."""
        below = np.array([list(map(cumulative, sides, totals)) for sides in histograms])
        shares = below / totals[:, None]
        if not self._is_guess:
            edges = np.concatenate([self.knots, edges[:, 1:-1]], axis=1)
            shares = np.concatenate([self.shares, shares[:, :, 1:-1]], axis=2)
        order = np.argsort(edges, axis=1, kind="stable")
        self.knots = np.take_along_axis(edges, order, axis=1)
        self.shares = monotone(np.take_along_axis(shares, order[:, None], axis=2))
        self._is_guess = False

    @property
    def is_crowded(self) -> bool:
        due = self._bins_due()
        due *= np.maximum(1, _FEWEST_BINS / due.sum(axis=1, keepdims=True))
        return bool(((due > _CROWDED) & (np.diff(self.knots) > WIDTH_OF_A_TIE)).any())

    def _bins_due(self) -> Floats:
        """How many bins each stretch between knots deserves.

        Bins are even along the ROC curve, but each must hold enough rows. Every bin adds noise to
        the rarer side's counts, so that side limits their number.
        """
        masses = np.diff(self.shares)
        if not self._noise:
            return np.asarray(masses.mean(axis=1) * SCORE_BINS)
        a_side = min(_MOST_BINS_A_SIDE, self._rows.min() / (2 * self._noise) ** 2)
        full = self._rows @ masses / max(_ROWS_IN_A_BIN, _ROWS_PER_NOISE_SD * self._noise)
        return np.asarray(np.minimum(a_side * masses.sum(axis=1), full))


def placements(positions: Floats, edges: Floats, distributions: Floats) -> Floats:
    """What each score would add as another row [0] and as an own row [1]: within ±1.

    They are taken from AUC(F0, F1), so that their sums are near 0 and a noisy divisor is harmless.
    """
    of_others, of_own = (np.interp(positions, edges, side) for side in distributions)
    return np.asarray(np.array([1 - of_own, of_others]) - auc(*np.diff(distributions)))


def corrected_auc(
    distributions: Floats,
    sums: Floats,
    squares: Floats,
    totals: Floats,
    patients: Floats,
    noise: float,
) -> Estimate:
    """`sums` and `squares` are of `placements`, each with `noise`. The interval counts patients."""
    means = sums / totals
    value = float(np.clip(auc(*np.diff(distributions)) + means.sum(), 0, 1))
    # Squares that the noise could hide are taken to be there.
    by_patient = np.maximum(squares - totals * means**2, noise) * patients / totals
    by_patient = np.maximum(by_patient, LEAST_SQUARES)
    variances = by_patient / (patients * np.maximum(patients - 1, 1)) + (noise / totals) ** 2
    return Estimate(value, normal_interval(value, float(variances.sum())))


def histogram_auc_variance(histogram: Floats, noise: float) -> float:
    """By the delta method, for one histogram with `noise` in each count."""
    value, totals = float(auc(*histogram)), histogram.sum(axis=1, keepdims=True)
    of_others, of_own = (np.cumsum(histogram, axis=1) - histogram / 2) / totals
    slopes = (np.array([1 - of_own, of_others]) - value) / totals
    variance = slopes**2 * (np.maximum(histogram, 0) + noise**2)
    return float(variance.sum())
