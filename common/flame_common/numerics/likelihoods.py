"""Each patient's part in the derivatives of a log likelihood, for three kinds of regression.

`inputs` is (patients, terms), in any basis, and `predictor` is each patient's linear predictor.
With `by_site` the patients have an intercept of their own, which is profiled out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from flame_common.numerics.newton import Floats

Flags = NDArray[np.bool_]

LARGEST_RESIDUAL = 6.0  # of least squares
# A patient whose hazard outweighed their risk sets would move every other patient's terms.
_MOST_EXPECTED_EVENTS, _MOST_REDUCTIONS = 12.0, 40
_POWERS = np.array([1.0, 2.0, 3.0])
_LOWEST_LOG_HAZARD = -30.0  # beside the highest


@dataclass(frozen=True)
class Contributions:
    """Arrays with a row for each patient, which add up to the site's figures.

    Each is as large as the inputs and most sums need only one, so they are worked out on call.
    """

    scores: Callable[[], Floats]  # the gradient
    roots: Callable[[], Floats]  # whose outer products are the information matrix; for Cox, nearly
    information: Callable[[], Floats]  # its diagonal, exactly
    checks: Callable[[], Mapping[str, Floats]] = dict  # what else the regression needs


def logistic(inputs: Floats, predictor: Floats, events: Flags, *, by_site: bool) -> Contributions:
    if by_site and (events.all() or not events.any()):  # the intercept alone fits one class exactly
        return _nothing(inputs)
    if by_site:
        start, reach = logit(events.mean()), np.abs(predictor).max() + 1
        predictor = predictor + _root(
            lambda own: expit(predictor + own).sum() - events.sum(), start - reach, start + reach
        )
    risks = expit(predictor)
    return _generalised_linear(inputs, events - risks, risks * (1 - risks), by_site)


def least_squares(
    inputs: Floats, predictor: Floats, values: Floats, *, by_site: bool
) -> Contributions:
    """As for a residual variance of 1. The check "dispersion" is each squared residual, and
    "held" is whether it was beyond the limit."""
    residuals = values - predictor
    if by_site and len(values):
        residuals = residuals - _root(  # Huber's mean, which no one patient moves far
            lambda own: _held(residuals - own).sum(), residuals.min() - 1, residuals.max() + 1
        )
    residuals, is_held = _held(residuals), np.abs(residuals) > LARGEST_RESIDUAL
    found = _generalised_linear(inputs, residuals, np.ones(len(values)), by_site)
    return replace(
        found, checks=lambda: {"dispersion": residuals**2, "held": is_held.astype(float)}
    )


def _root(function: Callable[[float], Any], low: float, high: float) -> float:
    from scipy.optimize import brentq  # slow to import, and only sites need it

    return float(brentq(function, low, high))


def _held(residuals: Floats) -> Floats:
    return residuals.clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)


def _generalised_linear(
    inputs: Floats, residuals: Floats, variances: Floats, by_site: bool
) -> Contributions:
    if by_site and variances.any():
        inputs = inputs - variances @ inputs / variances.sum()
    return Contributions(
        scores=lambda: inputs * residuals[:, None],
        roots=lambda: inputs * np.sqrt(variances)[:, None],
        information=lambda: np.einsum("ij,ij,i->ij", inputs, inputs, variances),
    )


def _nothing(inputs: Floats, *checks: str) -> Contributions:
    zeros = np.zeros_like(inputs).copy
    return Contributions(zeros, zeros, zeros, lambda: {name: zeros() for name in checks})


def cox(
    inputs: Floats,
    predictor: Floats,
    times: Floats,
    events: Flags,
    remoteness: Floats | None = None,
) -> Contributions:
    """One stratum's partial likelihood, with ties as in Efron (1977).

    For a cause-specific hazard, a competing event is no event. The scores are score residuals. The
    check "drift" is each Schoenfeld residual times the standardised rank of its time (Grambsch and
    Therneau, 1994): under proportional hazards its sum has about the variance of the score. A
    patient's term also has their pull on the others' residuals, so that a limit on it holds both.
    Those pulls add up to zero.

    A patient with the share w of a risk set adds w²(1 - w)d² to the others' information, where d is
    their distance from the rest. `remoteness` is each patient's d² over the most that may be added.
    """
    if not events.any():
        return _nothing(inputs, "drift")
    sets, ones = _RiskSets(times, events), np.ones((len(times), 1))
    hazards = _held_hazards(sets, predictor, remoteness)
    totals = sets.at_risk(hazards)
    means = sets.at_risk(hazards * inputs) / totals

    def expected_sum(of_events: Floats) -> Floats:
        return hazards * sets.while_at_risk(of_events / totals)

    expected, first = expected_sum(ones[: len(means)]), expected_sum(means)

    def schoenfeld() -> Floats:
        return np.asarray(events[:, None] * inputs - sets.own(means))

    def surplus() -> Floats:
        return expected * inputs - first

    def drift() -> Floats:
        ranks = sets.own(np.arange(len(means), dtype=float)[:, None] - (len(means) - 1) / 2)
        ranks /= ranks[events].std() or 1
        in_order = np.sort(ranks[events], axis=0)
        pull = inputs * expected_sum(in_order) - expected_sum(in_order * means)
        return schoenfeld() * ranks - pull

    return Contributions(
        scores=lambda: schoenfeld() - surplus(),
        roots=lambda: surplus() / np.sqrt(np.where(expected > 0, expected, 1)),
        information=lambda: expected * inputs**2 - 2 * inputs * first + expected_sum(means**2),
        checks=lambda: {"drift": drift()},
    )


def _held_hazards(sets: "_RiskSets", predictor: Floats, remoteness: Floats | None) -> Floats:
    """Lowered for the patients who would move the others' terms too far."""
    hazards = np.exp(np.maximum(predictor - predictor.max(), _LOWEST_LOG_HAZARD))[:, None]
    for _ in range(_MOST_REDUCTIONS):
        shares = hazards**_POWERS * sets.while_at_risk(sets.at_risk(hazards) ** -_POWERS)
        excess = shares[:, 0] / _MOST_EXPECTED_EVENTS
        if remoteness is not None:
            excess = np.maximum(excess, (shares[:, 1] - shares[:, 2]) * remoteness)
        if excess.max() <= 1.01:
            break
        hazards = hazards / np.maximum(excess, 1)[:, None]
    return np.asarray(hazards)


class _RiskSets:
    """Sums between a row for each patient and a row for each event, the latter in order of time."""

    def __init__(self, times: Floats, events: Flags) -> None:
        distinct, self._of_patient = np.unique(times, return_inverse=True)
        self._times, self._events = len(distinct), events[:, None]
        self._of_event = np.sort(self._of_patient[events])
        self._ties = np.bincount(self._of_event, minlength=self._times)[:, None]
        earlier = np.arange(events.sum()) - np.searchsorted(self._of_event, self._of_event)
        self._gone = earlier[:, None] / self._ties[self._of_event]  # the share of the tied patients

    def at_risk(self, of_patients: Floats) -> Floats:
        """For each event, the sum over the patients who were at risk of it."""
        later = self._by_time(self._of_patient, of_patients)[::-1].cumsum(axis=0)[::-1]
        tied = self._by_time(self._of_patient, of_patients * self._events)
        return np.asarray(later[self._of_event] - self._gone * tied[self._of_event])

    def while_at_risk(self, of_events: Floats) -> Floats:
        """For each patient, the sum over the events that they were at risk of."""
        so_far = self._by_time(self._of_event, of_events).cumsum(axis=0)
        missed = self._by_time(self._of_event, of_events * self._gone)
        return np.asarray(so_far[self._of_patient] - self._events * missed[self._of_patient])

    def own(self, of_events: Floats) -> Floats:
        """For each patient, the mean over the events that tie with theirs; 0 if they had none."""
        means = self._by_time(self._of_event, of_events) / np.maximum(self._ties, 1)
        return np.asarray(self._events * means[self._of_patient])

    def _by_time(self, places: NDArray[np.intp], values: Floats) -> Floats:
        from scipy.sparse import csc_array  # slow to import, and the coordinator needs none

        member = np.ones(len(places)), places, np.arange(len(places) + 1)
        return np.asarray(csc_array(member, (self._times, len(places))) @ values)
