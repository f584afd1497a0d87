"""Predicted risks or numbers for labelled rows, and the sums over them that scoring asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flame_common.computations import outcome_figures as requests
from flame_common.data.outcomes import Continuous, Outcome, Survival
from flame_common.data.outcomes.base import Observed
from flame_common.model import Model
from flame_common.numerics.counts import count_patients
from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import score_positions
from flame_common.protocol.requests import Answer, SumRequest
from flame_common.scoring.auc import placements
from flame_common.scoring.logistic import log_odds, newton_sums, risk_at
from flame_common.scoring.outcomes.concordance import pair_terms
from flame_common.scoring.outcomes.follow_up import intervals_of, own_pairs
from flame_common.scoring.rows import ScoredRows

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class PredictedRows(ScoredRows):
    outcome: Outcome
    observed: Observed
    patients: Indices
    predictions: Floats  # [model, row, column], with the fused model last
    interval: Floats | None = None  # [row, 2], about the fused model's number
    rows_a_patient: float = np.inf

    @classmethod
    def of(
        cls,
        members: Sequence[str],
        scorers: Sequence[tuple[Model, Mapping[str, Floats]]],
        observed: Observed,
        patients: Indices,
        rows_a_patient: float = np.inf,
    ) -> "PredictedRows":
        """`scorers` hold the rows in order: each model, and its members' calibrated predictions."""
        predictions, intervals = [], []
        for model, by_member in scorers:
            fused = model.fuse(by_member)
            predictions.append(np.array([*(by_member[name] for name in members), fused]))
            if model.manifest.margin:
                intervals.append(model.interval(fused))
        outcome, joined = scorers[0][0].manifest.inputs.outcome, np.concatenate(predictions, axis=1)
        interval = np.concatenate(intervals) if len(intervals) == len(scorers) else None
        return cls(outcome, observed, patients, joined, interval, rows_a_patient)

    def answer(self, request: SumRequest) -> Answer:
        match request:
            case requests.CountScored():
                return self._count()
            case requests.CountPredictions():
                return self._count_predictions(request)
            case requests.CountLeaving():
                (counts,) = self._leaving(request, np.zeros_like(self.patients), 1)
                return {"leaving": counts, "totals": counts.sum(axis=1)}
            case requests.CountByRisk():
                return self._count_by_risk(request)
            case requests.ConcordantPairs():
                return self._concordant_pairs(request)
            case requests.HorizonMoments():
                return self._horizon_moments(request)
            case requests.HorizonStep():
                return self._horizon_step(request)
            case requests.CountBeyond():
                return {"beyond": (np.abs(self._in_units(request)) > 1) @ self.weights}
            case requests.ErrorMoments():
                return self._error_moments(request)
            case requests.ErrorScatter():
                return self._error_scatter(request)
        raise TypeError(f"{type(request).__name__} is no request of scoring.")

    @property
    def _n_classes(self) -> int:
        return 1 + self.outcome.n_scores if isinstance(self.outcome, Survival) else 1

    def _count(self) -> Answer:
        labels, classes = self.observed.labels, range(self._n_classes)
        return {
            "patients": np.array([count_patients(self.patients[labels == c]) for c in classes]),
            "rows": len(labels),
            "all": count_patients(self.patients),
            "weight": np.bincount(labels, self.weights, self._n_classes),
        }

    @cached_property
    def _positions(self) -> Floats:
        """[model, column, row], between 0 and 1."""
        values = self.predictions.swapaxes(1, 2)
        if isinstance(self.outcome, Continuous):
            values = risk_at((values - self.outcome.mean) / self.outcome.scale)
        return score_positions(values.clip(0, 1))

    def _ranks(self, request: SumRequest, model: int, column: int) -> Floats:
        knots, ranks = (request.arrays[name][model, column] for name in ("knots", "ranks"))
        return np.asarray(np.interp(self._positions[model, column], knots, ranks))

    def _bins(self, request: SumRequest, model: int, column: int, n_bins: int) -> Indices:
        bins = (self._ranks(request, model, column) * n_bins).astype(np.intp)
        return np.asarray(np.minimum(bins, n_bins - 1))

    def _count_predictions(self, request: requests.CountPredictions) -> Answer:
        sides = np.array([self.weights, self.weights * (self.observed.labels == 1)])
        sides, knots = sides[: self._n_classes], request.arrays["knots"]
        counts = np.zeros((*knots.shape[:2], len(sides), knots.shape[2] - 1))
        for at in np.ndindex(knots.shape[:2]):
            bins = np.searchsorted(knots[at][1:-1], self._positions[at], side="right")
            counts[at] = [np.bincount(bins, side, counts.shape[3]) for side in sides]
        return {"counts": counts, "totals": sides.sum(axis=1)}

    def _leaving(self, request: SumRequest, bins: Indices, n_bins: int) -> Floats:
        cuts = request.arrays["cuts"]
        counts = np.zeros((n_bins, self._n_classes, len(cuts) + 1))
        cells = bins, self.observed.labels, intervals_of(self.observed, cuts)
        np.add.at(counts, cells, self.weights)
        return counts

    def _count_by_risk(self, request: requests.CountByRisk) -> Answer:
        n_bins, risks = request.n_bins, self.predictions.clip(0, 1)
        bins = [self._bins(request, model, -1, n_bins) for model in range(request.n_models)]
        in_bin = (bins[-1] == np.arange(n_bins)[:, None]) * self.weights
        return {
            "leaving": np.array([self._leaving(request, own, n_bins) for own in bins]),
            **own_pairs(self.observed, self.weights, request.arrays["cuts"]),
            "rows": self.weights.sum(),
            "risks": self.weights @ risks,
            "bin rows": in_bin.sum(axis=1),
            "bin risks": in_bin @ risks[-1],
        }

    def _concordant_pairs(self, request: requests.ConcordantPairs) -> Answer:
        terms = [
            pair_terms(shares, self._ranks(request, at, -1), self.observed, request.arrays["cuts"])
            for at, shares in enumerate(request.arrays["shares"])
        ]
        pairs, excess = np.swapaxes(terms, 0, 1)
        return {
            "rows": self.weights.sum(),
            "pairs": pairs @ self.weights,
            "excess": excess @ self.weights,
            "squares": excess**2 @ self.weights,
        }

    def _at_horizons(
        self, request: requests.HorizonMoments | requests.HorizonStep
    ) -> tuple[Floats, Floats, Floats]:
        """Whether a row is a case and its weight, as [horizon, row]; and each model's risks."""
        assert isinstance(self.outcome, Survival)
        (labels, times), scored = self.observed, list(request.scored)
        horizons = np.array(self.outcome.horizons)[scored, None]
        weights = request.arrays["weights"][:, intervals_of(self.observed, request.arrays["cuts"])]
        is_case, is_known = (labels == 1) & (times <= horizons), (labels > 0) | (times >= horizons)
        risks = self.predictions.swapaxes(1, 2)[:, scored].clip(0, 1)
        return is_case * 1.0, weights * is_known, risks

    def _horizon_moments(self, request: requests.HorizonMoments) -> Answer:
        (cases, weights, risks), own = self._at_horizons(request), self.weights
        sides = np.stack([1 - cases, cases], axis=1) * weights[:, None]
        edges, n_fine = np.linspace(0, 1, request.n_bins + 1), request.n_fine
        values = np.zeros((*request.shape, *sides.shape[1:]))
        for model, at in np.ndindex(request.shape):
            ranks = self._ranks(request, model, request.scored[at])
            values[model, at] = placements(ranks, edges, request.arrays["distributions"][model, at])
        bins = [self._bins(request, -1, column, n_fine) for column in request.scored]
        histograms = [
            [np.bincount(fine, side * own, n_fine) for side in both]
            for fine, both in zip(bins, sides, strict=True)
        ]
        errors = weights * (risks - cases) ** 2
        return {
            "totals": sides @ own,
            "sums": (sides * values) @ own,
            "squares": (sides * values) ** 2 @ own,
            "weights": np.stack([weights @ own, weights**2 @ own], axis=-1),
            "errors": np.stack([errors @ own, weights * errors @ own, errors**2 @ own], axis=-1),
            "histograms": np.array(histograms),
        }

    def _horizon_step(self, request: requests.HorizonStep) -> Answer:
        cases, weights, risks = self._at_horizons(request)
        low, high = np.split(request.arrays["windows"], 2, axis=2)
        intercepts, slopes = np.split(request.arrays["lines"], 2, axis=2)
        inputs = np.clip(2 * (log_odds(risks) - low) / (high - low) - 1, -1, 1)
        scores = intercepts + slopes * inputs
        sums = [
            newton_sums(scores[:, at], inputs[:, at], 2, cases[at], weights[at] * self.weights)
            for at in range(len(cases))
        ]
        squares = (weights * (risk_at(scores) - cases)) ** 2
        scatter = np.stack([squares * inputs**power @ self.weights for power in range(3)], axis=-1)
        by_name = {name: np.stack([each[name] for each in sums], axis=1) for name in sums[0]}
        return by_name | {"scatter": scatter}

    def _in_units(self, request: SumRequest) -> Floats:
        """[3, model, row]: the error, the prediction and the value, in units of their limits."""
        assert isinstance(self.outcome, Continuous)
        predicted, values = self.predictions[:, :, 0], self.observed.values
        parts = values - predicted, predicted - self.outcome.mean, values - self.outcome.mean
        return np.asarray(np.broadcast_arrays(*parts) / request.arrays["limits"][:, :, None])

    def _error_moments(self, request: requests.ErrorMoments) -> Answer:
        whole, weights, values = self._in_units(request), self.weights, self.observed.values
        held = whole.clip(-1, 1)
        low, high = np.full((2, len(values)), np.nan) if self.interval is None else self.interval.T
        widths = np.nan_to_num((high - low) / request.arrays["limits"][0, -1] / 2).clip(0, 1)
        return {
            "sums": held @ weights,
            "squares": held**2 @ weights,
            "absolute": np.abs(held[0]) @ weights,
            "products": held[0] * held[1] @ weights,
            "rows": weights.sum(),
            "held": (held != whole)[:, -1].any(axis=0) @ weights,
            "with interval": np.isfinite(low) @ weights,
            "covered": ((low <= values) & (values <= high)) @ weights,
            "width": widths @ weights,
        }

    def _error_scatter(self, request: requests.ErrorScatter) -> Answer:
        held, centres = self._in_units(request).clip(-1, 1), request.arrays["centres"][:, :, None]
        errors, (error, prediction, value) = held[0], held - centres[:3]
        parts = [
            errors**2 - centres[3],
            errors**2 - request.arrays["ratios"][:, None] * value**2,
            prediction * (error - centres[4] * prediction),
        ]
        bins = self._bins(request, -1, 0, request.n_bins)
        in_bin = (bins == np.arange(request.n_bins)[:, None]) * self.weights
        return {
            "scatter": np.minimum(np.square(parts), requests.MOST_SCATTER) @ self.weights,
            "bin rows": in_bin.sum(axis=1),
            "bin predictions": in_bin @ held[1, -1],
            "bin errors": np.array([in_bin @ errors[-1], in_bin @ errors[-1] ** 2]),
        }
