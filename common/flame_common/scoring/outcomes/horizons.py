"""The figures at each horizon that weight rows by the inverse chance of being still followed.

Cases have had the event by then. Controls have not, whether or not a competing event came first
(Blanche, Dartigues and Jacqmin-Gadda, 2013). The intervals take the weights as known, which errs
on the wide side.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flame_common.computations.calibration import MAX_LOG_ODDS
from flame_common.computations.outcome_figures import HorizonMoments, HorizonStep
from flame_common.numerics.metrics import Floats, auc
from flame_common.numerics.scores import probabilities_at
from flame_common.protocol.requests import Ask
from flame_common.protocol.sums import Totals
from flame_common.scoring.curves import cumulative
from flame_common.scoring.decisions import decision_curve
from flame_common.scoring.figures import DecisionCurve
from flame_common.scoring.logistic import NewtonFit, log_odds
from flame_common.scoring.outcomes.figures import Sample
from flame_common.scoring.uncertainty import LEAST_SQUARES, Estimate, normal_interval, wald

_MOST_STEPS, _MOST_EXACT_STEPS = 8, 50
_REACH, _LEAST_REACH = 2.5, 0.25  # either side, in ranges of the middle 80% of log-odds
_LARGEST_SLOPE_ERROR = 10
_RANKING = ("knots", "ranks", "distributions")  # arrays that a Newton step does not need


def distributions(cells: Floats, weights: Floats, lasts: list[int]) -> Floats:
    """[model, horizon, side, edge], roughly, from the `cells` [model, bin, class, interval]."""
    is_over = np.arange(weights.shape[1]) <= np.array(lasts)[:, None]
    cases = cells[:, :, 1] @ (weights * is_over).T
    competing = cells[:, :, 2:].sum(axis=2) @ (weights * is_over).T
    controls = cells.sum(axis=2) @ (weights * ~is_over).T + competing
    masses = np.stack([controls, cases]).transpose(1, 3, 0, 2) + 1e-12
    below = np.pad(masses.cumsum(axis=3), [(0, 0)] * 3 + [(1, 0)])
    return np.asarray(below / below[..., -1:])


@dataclass(frozen=True)
class Moments:
    request: HorizonMoments
    sums: Totals
    sample: Sample

    def auc(self, model: int, at: int) -> Estimate:
        totals, noise = self._totals(at), self.sample.pooled_noise
        means = self.sums["sums"][model, at] / totals
        start = auc(*np.diff(self.request.arrays["distributions"][model, at]))
        value = float(np.clip(start + means.sum(), 0, 1))
        least = max(noise, LEAST_SQUARES * self.request.arrays["weights"][at].min() ** 2)
        squares = np.maximum(self.sums["squares"][model, at], least)
        variances = (squares * self.sample.rows_a_patient + noise**2) / totals**2
        return Estimate(value, normal_interval(value, float(variances.sum())))

    def brier(self, model: int, at: int) -> Estimate:
        total, noise = float(self._totals(at).sum()), self.sample.pooled_noise
        errors, weighted, squares = self.sums["errors"][model, at]
        value = float(np.clip(errors / total, 0, 1))
        scatter = squares - 2 * value * weighted + value**2 * self.sums["weights"][at, 1]
        variance = (max(scatter, noise) * self.sample.rows_a_patient + noise**2) / total**2
        return Estimate(value, normal_interval(value, variance))

    def decisions(self, at: int) -> DecisionCurve:
        arrays, column, totals = self.request.arrays, self.request.scored[at], self._totals(at)
        knots, ranks = arrays["knots"][-1, column], arrays["ranks"][-1, column]
        below = np.array(list(map(cumulative, self.sums["histograms"][at], totals)))
        edges = np.linspace(0, 1, below.shape[1])
        shares = np.array([np.interp(ranks, edges, side) for side in below]) / totals[:, None]
        # Kish's effective size.
        total, squares = np.maximum(self.sums["weights"][at], 1e-9)
        patients = np.clip(total**2 / squares / self.sample.rows_a_patient, 1, self.sample.patients)
        noise = self.sample.cell_noise * (len(edges) / len(knots)) ** 0.5  # it is in the bins
        return decision_curve(knots, shares, totals, float(patients), noise)

    def _totals(self, at: int) -> Floats:
        return np.asarray(np.maximum(self.sums["totals"][at], self.sample.pooled_noise + 1e-9))


def slopes(ask: Ask, moments: Moments) -> list[list[Estimate | None]]:
    """[model, horizon]: of a weighted logistic regression on the predicted log-odds."""
    about, sample = moments.request, moments.sample
    noise, places = sample.pooled_noise, list(np.ndindex(about.shape))
    totals, squares = np.maximum(moments.sums["weights"], 1e-9).T
    weights = np.minimum(squares / totals, 1)
    middles, reaches = np.zeros((2, *about.shape))
    tail = min(2 * sample.fewest / max(sample.totals.sum(), 1), 0.1)
    of = [tail, 0.1, 0.5, 0.9, 1 - tail]
    for model, at in places:
        knots, ranks = (about.arrays[name][model, about.scored[at]] for name in ("knots", "ranks"))
        lowest, low, middle, high, highest = log_odds(probabilities_at(np.interp(of, ranks, knots)))
        # A rare, strong predictor puts a few patients far from the rest, and they set the slope.
        reach = max(_REACH * (high - low), middle - lowest, highest - middle, _LEAST_REACH)
        reach = reach if noise else np.inf
        middles[model, at], reaches[model, at] = middle, min(reach, MAX_LOG_ODDS + abs(middle))
    fits = {at: NewtonFit(np.array([middles[at], reaches[at]]), noise) for at in places}
    arrays = {name: values for name, values in about.arrays.items() if name not in _RANKING}
    arrays["windows"] = np.stack([middles - reaches, middles + reaches], axis=-1)
    fields: dict[str, Any] = {"members": about.members, "scored": about.scored}
    scatters = {}
    for _ in range(_MOST_STEPS if noise else _MOST_EXACT_STEPS):
        if not (going := [at for at in places if not fits[at].is_done]):
            break
        lines = np.reshape([fits[at].point for at in places], (*about.shape, 2))
        sums = ask(request := HorizonStep(arrays=arrays | {"lines": lines}, **fields))
        for at in going:
            loss, bound = float(sums["loss"][at]), float(request.loss_bounds[at])
            fits[at].step(loss, sums["gradient"][at], sums["curvature"][at], bound)
            scatters[at] = sums["scatter"][at]

    def slope(model: int, at: int) -> Estimate | None:
        fit, reach = fits[model, at], reaches[model, at]
        variance = fit.variance(sample.rows_a_patient, scatters[model, at], weights[at])
        if not variance or variance**0.5 / reach > _LARGEST_SLOPE_ERROR:
            return None
        return wald(fit.point[1], variance).times(1 / reach)

    return [[slope(model, at) for at in range(about.shape[1])] for model in range(about.n_models)]
