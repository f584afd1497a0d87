"""Test figures under `privacy.epsilon`, from the one release that the test patients pay for.

Its noisy counts are first made into whole numbers that agree with each other. Every figure is then
worked out from those, and its interval allows for the noise.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flame_common.computations.evaluation import PrivateScore
from flame_common.data.background import background
from flame_common.model import Model
from flame_common.numerics.metrics import Floats, auc
from flame_common.numerics.scores import softmax
from flame_common.protocol.sums import Totals
from flame_common.scoring.auc import histogram_auc_variance
from flame_common.scoring.curves import class_curves, cumulative
from flame_common.scoring.predictions import Predictions
from flame_common.scoring.ranking import Ranking
from flame_common.scoring.risk_groups import calibration_points
from flame_common.scoring.uncertainty import Estimate, normal_interval

_TYPICAL_ROWS = 512
_FEWEST_BINS, _MOST_BINS = 4, 32
_POINTS_IN_A_BIN = 8


class Counts(NamedTuple):
    confusions: Floats  # [model, true class, predicted class]
    noises: Floats  # the standard deviation in each of those
    rankings: dict[int, Ranking]


@dataclass(frozen=True)
class Guess:
    """How the models' risks may be spread, which places the bins at no cost in ε."""

    risks: Floats  # [model, row, class], of synthetic patients
    threshold: float = 0.5  # of two classes, the fused risk above which the second is predicted

    @classmethod
    def of(cls, model: Model, members: tuple[str, ...]) -> "Guess":
        rows = background(model.manifest.inputs, _TYPICAL_ROWS)
        plain = model.with_manifest(calibrations={})
        risks = {name: plain.probabilities(name, rows, "The background") for name in model.members}
        nobody = np.zeros(_TYPICAL_ROWS, np.intp)
        first, second, *_ = model.manifest.decision_weights or (1, 1)
        predictions = Predictions.of(model, members, risks, nobody, nobody)
        return cls(predictions.probabilities, first / (first + second))

    @classmethod
    def vague(cls, n_classes: int) -> "Guess":
        return cls(softmax(np.random.default_rng(0).normal(size=(1, _TYPICAL_ROWS, n_classes))))

    def edges(self, rows_over_noise: float) -> Floats:
        """[model, ranked class, edge]. A class's own rows and the others weigh the same.

        More bins would add noise, and fewer would blur the ranking. Of two classes the decision's
        threshold is an edge, so that the histogram holds the confusion matrix too.
        """
        n_bins = int(np.clip(round(math.sqrt(rows_over_noise)), _FEWEST_BINS, _MOST_BINS))
        is_binary = self.risks.shape[2] == 2
        risks = np.sort(self.risks[..., is_binary:].swapaxes(1, 2))
        weights = sum(
            side / side.sum(axis=2, keepdims=True) for side in (risks + 1e-9, 1 + 1e-9 - risks)
        )
        below = np.cumsum(weights, axis=2)[..., None] / 2 < np.arange(1, n_bins) / n_bins
        edges = np.take_along_axis(risks, below.sum(axis=2), axis=2)
        if is_binary:
            for own, threshold in zip(edges[:, 0], self._thresholds, strict=True):
                own[np.abs(own - threshold).argmin()] = threshold
        return np.sort(edges)

    @property
    def _thresholds(self) -> Floats:
        return np.append(np.full(len(self.risks) - 1, 0.5), self.threshold)

    def counts(self, request: PrivateScore, totals: Totals, noise: float) -> Counts:
        histograms, edges = totals["histograms"], request.arrays["edges"]
        n_classes, n_bins = self.risks.shape[2], histograms.shape[-1]
        if n_classes == 2:
            supports = _whole(histograms.sum(axis=3).mean(axis=(0, 1)))
            sides = supports[None]
        else:  # each of the two sums counts by its precision
            by_confusion, by_bins = totals["confusion"].sum(axis=2), histograms[:, :, 1].sum(axis=2)
            both = (n_bins * by_confusion + n_classes * by_bins) / (n_bins + n_classes)
            supports = _whole(both.mean(axis=0))
            sides = np.column_stack([supports.sum() - supports, supports])
        histograms = _adding_up(histograms, sides)
        if n_classes == 2:
            is_flagged = np.pad(edges[:, 0] >= self._thresholds[:, None], ((0, 0), (1, 0)))
            by_prediction = np.dstack([~is_flagged, is_flagged]).astype(np.float64)
            confusions = histograms[:, 0] @ by_prediction
            noises = noise * np.sqrt(np.ones_like(histograms[:, 0]) @ by_prediction)
        else:
            confusions = _adding_up(totals["confusion"], supports)
            noises = np.full_like(confusions, noise)

        rankings = {}
        for at in np.flatnonzero(sides.min(axis=1) > 0).tolist():
            index, by_model = (1 if n_classes == 2 else at), histograms[:, at]
            aucs = [_auc(histogram, noise) for histogram in by_model]
            views = {index: (by_model[-1], edges[-1, at])}
            if n_classes == 2:
                views[0] = np.flip(by_model[-1]), 1 - np.flip(edges[-1, at])
            for own, (histogram, inner) in views.items():
                ends = np.concatenate([[0], inner, [1]])
                offsets = self._offsets(own, ends) * histogram.sum(axis=0)
                calibration = calibration_points(ends, histogram, offsets, noise)
                rankings[own] = Ranking(aucs, class_curves(_smooth(histogram), calibration, noise))
        return Counts(confusions, noises, dict(sorted(rankings.items())))

    def _offsets(self, index: int, ends: Floats) -> Floats:
        """How far each bin's mean risk is from its middle."""
        risks = self.risks[-1, :, index]
        bins = np.searchsorted(ends[1:-1], risks)
        distances = risks - (ends[bins] + ends[bins + 1]) / 2
        rows = np.bincount(bins, minlength=len(ends) - 1)
        return np.asarray(np.bincount(bins, distances, len(rows)) / np.maximum(rows, 1))


def _whole(counts: Floats) -> Floats:
    return np.asarray(np.rint(np.maximum(counts, 0)))


def _adding_up(counts: Floats, totals: Floats) -> Floats:
    """Whole counts, none negative, that add up along the last axis to the `totals`."""
    rows, totals = counts.reshape(-1, counts.shape[-1]), np.broadcast_to(totals, counts.shape[:-1])
    below = np.rint(list(map(cumulative, rows, totals.ravel())))
    return np.asarray(np.diff(below).reshape(counts.shape))


def _smooth(histogram: Floats) -> Floats:
    """In finer bins. Ties within wide ones would lower the AUC."""
    from scipy.interpolate import PchipInterpolator

    below = np.pad(histogram.cumsum(axis=1), ((0, 0), (1, 0)))
    edges = np.arange(below.shape[1])
    points = np.linspace(0, edges[-1], edges[-1] * _POINTS_IN_A_BIN + 1)
    return np.asarray(np.maximum(np.diff(PchipInterpolator(edges, below, axis=1)(points)), 0))


def _auc(histogram: Floats, noise: float) -> Estimate:
    value = float(auc(*_smooth(histogram)))
    return Estimate(value, normal_interval(value, histogram_auc_variance(histogram, noise)))
