"""Classical models of a number or of the time to an event, from scikit-learn's protocol."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize

from flame_common.data.outcomes import Calibration, Continuous, Observed, Survival
from flame_common.numerics.metrics import Floats

_BASELINE_STEPS, _PRECISION = 20, 0.01
_LEAST_RATIO = 1e-3  # a leaf with no event has a hazard of zero


class Cox:
    """Cox's model with Breslow's handling of ties, and a penalty of alpha/2·‖weights‖²."""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def fit(self, inputs: Floats, times: Floats, events: Floats) -> Self:
        order = np.argsort(times)
        inputs, times, events = inputs[order], times[order], events[order]
        first, last = times.searchsorted(times), times.searchsorted(times, side="right") - 1

        def loss(weights: Floats) -> tuple[float, Floats]:
            scores = inputs @ weights
            at_risk = np.logaddexp.accumulate(scores[::-1])[::-1][first]
            cumulative = np.logaddexp.accumulate(np.where(events, -at_risk, -np.inf))[last]
            value = float(events @ (at_risk - scores) + self.alpha * (weights @ weights) / 2)
            return value, (np.exp(scores + cumulative) - events) @ inputs + self.alpha * weights

        self.weights: Floats = minimize(
            loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B"
        ).x
        return self


def predict_outcome(
    build: Callable[[], Any],
    outcome: Survival | Continuous,
    learnt: Floats,
    observed: Observed,
    asked: Floats,
) -> Floats:
    """Fit to the `learnt` inputs, and give a column for each of the outcome's names."""
    targets = outcome.targets(observed)
    if isinstance(outcome, Continuous):
        standardised = build().fit(learnt, targets[:, 0]).predict(asked)
        return np.asarray(outcome.mean + outcome.scale * standardised, np.float64)[:, None]
    both = np.vstack([learnt, asked])
    by_cause = [
        _log_hazard_ratios(build(), both, observed.values, *targets[:, :, cause].T)
        for cause in range(outcome.n_scores)
    ]
    own, scores = np.split(np.column_stack(by_cause), [len(learnt)])
    return outcome.predictions(scores, _baseline(outcome, own, observed))


def _log_hazard_ratios(
    estimator: Any, inputs: Floats, times: Floats, log_odds: Floats, events: Floats
) -> Floats:
    """Of one cause, for all the `inputs`. The first of them are the rows to learn from."""
    learnt = inputs[: len(times)]
    if not events.any():
        return np.zeros(len(inputs))
    if isinstance(estimator, Cox):
        return inputs @ estimator.fit(learnt, times, events).weights
    # Given the cohort's cumulative hazard, proportional hazards are a Poisson regression of the
    # events on it (LeBlanc and Crowley 1992).
    expected = np.logaddexp(0, log_odds)
    ratios = estimator.fit(learnt, events / expected, sample_weight=expected).predict(inputs)
    return np.asarray(np.log(np.maximum(ratios, _LEAST_RATIO)), np.float64)


def _baseline(outcome: Survival, scores: Floats, observed: Observed) -> Calibration:
    """The offsets at which as many events are expected in each interval as were observed."""
    offsets = np.zeros(outcome.n_offsets)
    for _ in range(_BASELINE_STEPS):
        calibration = Calibration(slope=1, offsets=offsets.tolist())
        excess, derivative = outcome.excess(scores, calibration, observed)
        offsets -= ((excess + _PRECISION * offsets) / (derivative + _PRECISION)).clip(-1, 1)
    return calibration
