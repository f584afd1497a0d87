"""One hospital's own AUC and calibration, and the terms that it adds to a meta-analysis.

Each estimate comes with every row's influence on it. Summed by patient, the influences give its
variance, and the largest sizes the noise.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flame_common.computations.evaluation import Score
from flame_common.computations.hospitals import NAMES, HospitalTerms, Name
from flame_common.numerics.counts import count_patients
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Answer
from flame_common.protocol.sums import Bound, Measured
from flame_common.scoring.calibration import calibrate_classes
from flame_common.scoring.logistic import log_odds, risk_at
from flame_common.scoring.predictions import Predictions
from flame_common.scoring.uncertainty import LEAST_SQUARES

FEWEST_PATIENTS = 5  # of a class and of the rest, for an AUC; calibration needs twice as many
# A weight is 1/(v + τ²) for a typical τ, with v from the site's size. It is half at this size.
_HALF_WEIGHT = 50
_LIMITS = {"roc_auc": (0, 1), "observed_expected": (-4, 4), "calibration_slope": (-2, 5)}
_MOST_VARIANCE = 4.0


@dataclass(frozen=True)
class OwnEstimate:
    value: float  # O/E is on the log scale
    variance: float
    influence: float  # the largest of any patient
    size: float  # in patients; the variance is about inversely proportional to it

    @classmethod
    def within_limits(
        cls, name: Name, value: float, variance: float, influence: float, size: float
    ) -> "OwnEstimate":
        return cls(
            float(np.clip(value, *_LIMITS[name])), min(variance, _MOST_VARIANCE), influence, size
        )

    @property
    def weight(self) -> float:
        """Under 1. It does not follow the estimate's own variance, which would bias the mean."""
        return self.size / (self.size + _HALF_WEIGHT)


def own_estimates(
    predictions: Predictions, risk_class: int, min_patients: int
) -> dict[Name, OwnEstimate]:
    """Of the fused model. A figure for which the site has too few patients is left out."""
    least = max(min_patients, FEWEST_PATIENTS)
    found: dict[Name, tuple[float, Floats, float] | None] = {
        "roc_auc": _auc(predictions, least),
        "observed_expected": _log_ratio(predictions, risk_class, least),
        "calibration_slope": _slope(predictions, risk_class, least),
    }
    patient, estimates = np.unique(predictions.patients, return_inverse=True)[1], {}
    for name, each in found.items():
        if each:
            value, by_row, size = each
            by_patient = np.bincount(patient, by_row * predictions.weights)
            n = len(by_patient)
            variance = max(float(by_patient @ by_patient) * n / (n - 1), LEAST_SQUARES / n**2)
            estimates[name] = OwnEstimate.within_limits(
                name, value, variance, float(max(np.abs(by_patient).max(), 1 / n)), size
            )
    return estimates


def hospital_terms(
    request: HospitalTerms, estimates: Mapping[Name, OwnEstimate], noise: float, *, releases: bool
) -> Answer:
    """A site that lacks a figure adds zeros. `noise` is `privacy.cell_noise`."""
    has = np.array([name in estimates for name in NAMES])
    answer: dict[str, Bound | Measured] = {"sites": np.outer(has, [not releases, releases]) * 1.0}
    for name, centre in request.centres.items():
        terms = influences = np.zeros(6)
        if own := estimates.get(name):
            a, d, v = own.weight, own.value - float(np.clip(centre, *_LIMITS[name])), own.variance
            terms = _terms(a, d, v)
            # One patient moves the size by about 1, and the variance by their influence squared.
            heavier = a + (1 - a) / (own.size + _HALF_WEIGHT)
            moved = _terms(heavier, abs(d) + own.influence, v + own.influence**2)
            influences = moved - np.abs(terms)
            terms[2] += (noise * influences[1]) ** 2 / request.sites  # the mean's own noise
        answer[f"mean {name}"] = Measured(terms[:3], influences[:3])
        if name in request.spreads:
            answer[f"spread {name}"] = Measured(terms[3:], influences[3:])
    return answer


def _terms(a: float, d: float, v: float) -> Floats:
    return np.array([a, a * d, a**2 * v, a**2, a * d**2, a * v])


def _size(predictions: Predictions, index: int, least: int) -> float:
    """1/(1/n₀ + 1/n₁) over the patients in a class and outside it, or 0 if either are too few."""
    is_own = predictions.labels == index
    own, others = (count_patients(predictions.patients[side]) for side in (is_own, ~is_own))
    return own * others / (own + others) if min(own, others) >= least else 0


def _auc(predictions: Predictions, least: int) -> tuple[float, Floats, float] | None:
    """By DeLong's placement values; the mean over the classes that have enough patients."""
    by_class = []
    for index, risks in enumerate(predictions.probabilities[-1].T):
        if size := _size(predictions, index, least):
            is_own, ranks = predictions.labels == index, np.unique(risks, return_inverse=True)[1]
            others, own = (np.bincount(ranks, s * predictions.weights) for s in (~is_own, is_own))
            beaten = (others.cumsum() - others / 2) / others.sum()
            beating = 1 - (own.cumsum() - own / 2) / own.sum()
            auc = own @ beaten / own.sum()
            of_own, of_others = (beaten - auc) / own.sum(), (beating - auc) / others.sum()
            by_class.append((auc, np.where(is_own, of_own[ranks], of_others[ranks]), size))
    if not by_class:
        return None
    aucs, influences, sizes = zip(*by_class, strict=True)
    return float(np.mean(aucs)), np.mean(influences, axis=0), float(np.mean(sizes))


def _log_ratio(
    predictions: Predictions, index: int, least: int
) -> tuple[float, Floats, float] | None:
    """A site with one class has one too, or the worst calibrated sites would be left out."""
    weights, risks = predictions.weights, predictions.probabilities[-1, :, index]
    patients, expected = count_patients(predictions.patients), float(weights @ risks)
    outcomes = (predictions.labels == index) * 1.0
    if patients < max(least, 2 * FEWEST_PATIENTS) or expected < 1:
        return None
    if not outcomes.any():  # half an event keeps the logarithm finite
        outcomes[0] = 0.5 / weights[0]
    observed = weights @ outcomes
    size = expected * patients / float(weights.sum())
    return np.log(observed / expected), outcomes / observed - risks / expected, size


def _slope(predictions: Predictions, index: int, least: int) -> tuple[float, Floats, float] | None:
    if not (size := _size(predictions, index, max(least, 2 * FEWEST_PATIENTS))):
        return None
    n_classes = predictions.probabilities.shape[2]
    patients = count_patients(predictions.patients)
    (found,) = calibrate_classes(predictions.ask, Score(), [index], n_classes, patients, noise=0)
    if not (line := found.by_class[index].line):
        return None
    scores = log_odds(predictions.probabilities[-1, :, index])
    fitted = risk_at(line[0] + line[1] * scores)
    curvature = fitted * (1 - fitted) * predictions.weights
    centred = scores - curvature @ scores / curvature.sum()
    errors = (predictions.labels == index) - fitted
    return line[1], errors * centred / (curvature @ centred**2), size
