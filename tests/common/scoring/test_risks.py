"""Calibration and decisions from sums, against the pooled rows."""

import json

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from flame_common.computations.calibration import CalibrationStep
from support.scores import risks, scored

FIGURES = ("brier", "observed_expected", "calibration_intercept", "calibration_slope")


def pooled(outcomes, risk):
    scores = logit(risk)
    line = LogisticRegression(C=1e12, tol=1e-10).fit(scores[:, None], outcomes)
    return {
        "mean_risk": risk.mean(),
        "observed_expected": outcomes.sum() / risk.sum(),
        "calibration_intercept": brentq(lambda a: (expit(a + scores) - outcomes).sum(), -20, 20),
        "calibration_slope": line.coef_[0, 0],
    }


def fused(*pair, **options):
    return scored(*pair, **options)["models"]["fused"]


MODELS = {
    "calibrated": {},
    "rare": {"mean": -5, "deviation": 1.2},
    "weak": {"mean": -2, "deviation": 0.3},
    "overconfident": {"mean": 0, "deviation": 2.5, "slope": 0.2},
    "timid": {"mean": 0, "deviation": 0.3, "slope": 5, "shift": -1},
    "reversed": {"slope": -1},
}


@pytest.mark.parametrize("model", MODELS)
def test_calibration_is_that_of_the_pooled_rows(model):
    (labels, probabilities), log = risks(0, 2000, **MODELS[model]), []
    exact, noisy = fused(labels, probabilities), fused(labels, probabilities, noise=0.5, log=log)
    brier = brier_score_loss(labels, probabilities[:, 1])
    assert exact["brier"] == pytest.approx(brier)
    assert noisy["brier"] == pytest.approx(brier, abs=2e-4)
    for index in (0, 1):
        expected = pooled(labels == index, probabilities[:, index])
        ours = exact["risks"][str(index)]
        assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-4)
        for name in FIGURES[1:]:
            error = np.ptp(ours["intervals"][name]) / 3.92
            assert noisy["risks"][str(index)][name] == pytest.approx(ours[name], abs=0.25 * error)
    assert all(exact[name] == exact["risks"]["1"][name] for name in FIGURES[1:])
    assert sum(type(request) is CalibrationStep for request, _ in log) <= 5


def test_intervals_equal_a_bootstrap_of_rows():
    labels, probabilities = risks(1, 800, slope=0.8)
    draws = np.random.default_rng(0).integers(800, size=(400, 800))
    outcomes, risk = labels[draws], probabilities[draws, 1]
    resampled = [pooled(*pair) for pair in zip(outcomes, risk, strict=True)]
    found = {name: [each[name] for each in resampled] for name in FIGURES[1:]}
    found["brier"] = np.square(outcomes - risk).mean(axis=1)
    intervals = fused(labels, probabilities)["intervals"]
    for name, values in found.items():
        ends = np.percentile(values, [2.5, 97.5])
        assert intervals[name] == pytest.approx(ends, abs=0.12 * np.ptp(ends)), name


@pytest.mark.parametrize("noise", [0.5, 5])
def test_intervals_cover_the_true_values_under_noise(noise):
    outcomes, many = risks(999, 200_000)
    truth = dict(zip(FIGURES, (brier_score_loss(outcomes, many[:, 1]), 1, 0, 1), strict=True))
    found = [fused(*risks(seed, 400), noise=noise, seed=seed)["intervals"] for seed in range(60)]
    for name, value in truth.items():
        covered = [each[name][0] < value < each[name][1] for each in found if each[name]]
        assert len(covered) > 45 and np.mean(covered) >= 0.87, name


def test_with_more_classes_each_is_against_the_rest_and_the_rarest_leads():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(1500, 3)) + np.array([1, -1, 0])
    labels, probabilities = (scores + rng.gumbel(size=scores.shape)).argmax(1), softmax(scores, 1)
    figures = scored(labels, probabilities)
    ours = figures["models"]["fused"]
    assert (figures["event"], figures["risk_class"]) == (None, "1")
    assert ours["brier"] == pytest.approx(brier_score_loss(labels, probabilities))
    assert ours["calibration_slope"] == ours["risks"]["1"]["calibration_slope"]
    for index, own in enumerate(ours["risks"].values()):
        expected = pooled(labels == index, probabilities[:, index])
        assert {name: own[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("risk", [(0, 1), (0.1, 0.9), (0.5, 0.5), (0, 0), (1, 0)])
def test_a_slope_that_does_not_exist_is_none_and_no_interval_has_zero_width(risk, noise):
    labels = np.arange(60) % 2
    own = np.array(risk, float)[labels]
    figures = scored(labels, np.column_stack([1 - own, own]), noise)
    ours = figures["models"]["fused"]
    json.dumps(figures, allow_nan=False)
    assert ours["calibration_slope"] is None
    for name in ("brier", "observed_expected", "sensitivity", "specificity"):
        low, high = ours["intervals"][name]
        assert low <= ours[name] <= high and high - low > 0.02, name


def test_too_few_events_withhold_calibration_and_epsilon_does_not_cover_it():
    labels, probabilities = risks(0, 300)
    few = fused((np.arange(300) < 4).astype(int), probabilities, noise=0.5)
    private = fused(labels, probabilities, epsilon_noise=1)
    assert [each[name] for each in (few, private) for name in FIGURES] == [None] * 8
    none = fused(labels * 0, probabilities)
    assert none["brier"] == pytest.approx(np.square(probabilities[:, 1]).mean())
    assert none["sensitivity"] is None and none["specificity"] > 0.5


def test_rates_at_the_decision_have_wilsons_intervals():
    labels, probabilities = risks(2, 300)
    ours, flagged, ill = fused(labels, probabilities), probabilities[:, 1] > 0.5, labels == 1
    groups = {"sensitivity": ill, "specificity": ~ill, "ppv": flagged, "npv": ~flagged}
    for name, group in groups.items():
        test = binomtest(int((flagged == ill)[group].sum()), int(group.sum()))
        assert ours[name] == pytest.approx(test.statistic)
        assert ours["intervals"][name] == pytest.approx(test.proportion_ci(method="wilson"))


@pytest.mark.parametrize(("noise", "rows_off"), [(0, 1), (0.5, 12)])
@pytest.mark.parametrize("model", ["calibrated", "rare"])
def test_net_benefit_is_that_of_the_pooled_rows(model, noise, rows_off):
    labels, probabilities = risks(3, 3000, **MODELS[model])
    for index, curves in enumerate(scored(labels, probabilities, noise)["curves"].values()):
        curve, ill = {k: np.array(v) for k, v in curves["decision"].items()}, labels == index
        harm = curve["thresholds"] / (1 - curve["thresholds"])
        gains = np.where(ill, 1, -harm[:, None])
        benefit = (gains * (probabilities[:, index] >= curve["thresholds"][:, None])).mean(axis=1)
        assert (np.abs(curve["net_benefit"] - benefit) <= rows_off * (1 + harm) / 3000).all()
        assert curve["treat_all"] == pytest.approx(gains.mean(axis=1), abs=2e-3)
        assert (curve["low"] < benefit).all() and (benefit < curve["high"]).all()
    assert curve["thresholds"][-1] == {"calibrated": 0.94, "rare": 0.1}[model]


@pytest.mark.parametrize("noise", [0, 0.5])
def test_risk_groups_are_the_tenths_of_the_pooled_rows(noise):
    labels, probabilities = risks(4, 2000, deviation=1)
    for index, curves in enumerate(scored(labels, probabilities, noise)["curves"].values()):
        points, order = curves["calibration"], probabilities[:, index].argsort().reshape(10, -1)
        observed = (labels == index)[order].mean(axis=1)
        assert points["rows"] == pytest.approx([200] * 10, abs=10)
        assert points["predicted"] == pytest.approx(probabilities[order, index].mean(1), abs=0.006)
        assert points["observed"] == pytest.approx(observed, abs=0.02)
        for end in (0, 1):
            ends = [binomtest(round(200 * s), 200).proportion_ci(0.95, "wilson") for s in observed]
            assert points[("low", "high")[end]] == pytest.approx([e[end] for e in ends], abs=0.02)


def test_the_events_of_a_rare_outcome_are_spread_over_several_groups():
    labels, probabilities = risks(5, 6000, mean=-5.5, deviation=2)
    points = scored(labels, probabilities, 0.5)["curves"]["1"]["calibration"]
    assert len(points["rows"]) > 10 and max(points["rows"]) < 0.12 * 6000
    assert np.multiply(points["rows"], points["observed"]).max() < 0.4 * labels.sum()
