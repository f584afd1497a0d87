"""Each family's terms against numerical derivatives of its log likelihood, written plainly."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from flame_common.numerics import likelihoods
from support.regressions import derivatives, efron

RNG = np.random.default_rng(0)
INPUTS, AT = RNG.normal(size=(60, 3)) + 1, np.array([0.5, -0.3, 0.1])
EVENTS, TIMES, VALUES = RNG.random(60) < 0.6, RNG.integers(1, 12, 60) * 1.0, RNG.normal(size=60)


def bernoulli(predictor):
    return (EVENTS * predictor - np.logaddexp(0, predictor)).sum()


def normal(predictor):
    return -np.square(VALUES - predictor).sum() / 2


def profiled(likelihood):
    return lambda predictor: -minimize_scalar(lambda own: -likelihood(predictor + own)).fun


@pytest.mark.parametrize(
    ("terms", "likelihood"),
    [
        (partial(likelihoods.logistic, events=EVENTS, by_site=False), bernoulli),
        (partial(likelihoods.logistic, events=EVENTS, by_site=True), profiled(bernoulli)),
        (partial(likelihoods.least_squares, values=VALUES, by_site=False), normal),
        (partial(likelihoods.least_squares, values=VALUES, by_site=True), profiled(normal)),
        (partial(likelihoods.cox, times=TIMES, events=EVENTS), partial(efron, TIMES, EVENTS)),
    ],
)
def test_patients_terms_add_up_to_the_derivatives(terms, likelihood):
    found = terms(INPUTS, INPUTS @ AT)
    gradient, hessian = derivatives(lambda at: likelihood(INPUTS @ at), AT)
    assert found.scores().sum(axis=0) == pytest.approx(gradient, abs=1e-4)
    assert found.information().sum(axis=0) == pytest.approx(-hessian.diagonal(), rel=1e-4)
    assert found.roots().T @ found.roots() == pytest.approx(-hessian, abs=0.1 * -hessian[0, 0])


@pytest.mark.parametrize("patients", [0, 1, 60])
def test_a_site_with_no_events_adds_nothing(patients):
    inputs, none = INPUTS[:patients], np.zeros(patients, bool)
    for found in (
        likelihoods.cox(inputs, inputs @ AT, TIMES[:patients], none),
        likelihoods.logistic(inputs, inputs @ AT, none, by_site=True),
    ):
        assert not np.any([found.scores(), found.roots(), found.information()])


def test_a_huge_hazard_does_not_take_over_the_risk_sets():
    inputs, times = np.vstack([INPUTS, [60, 0, 0]]), np.append(TIMES, 99)
    found = likelihoods.cox(inputs, inputs @ AT, times, np.append(EVENTS, False))
    expected_events = (found.scores()[-1, 0] / found.roots()[-1, 0]) ** 2
    assert expected_events == pytest.approx(12, rel=0.02)
