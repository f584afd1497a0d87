"""Survival and continuous figures from noisy sums, against plain pooled computations."""

import json

import numpy as np
import pytest
from scipy.stats import CensoredData, ecdf, linregress
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score, root_mean_squared_error

from flame_common.computations.outcome_figures import CountScored
from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.outcomes.base import Observed
from flame_common.data.schema import Schema
from flame_common.protocol.requests import Scope, Setup
from flame_common.scoring import Protection
from flame_common.scoring.outcomes import score_predictions, score_sums
from flame_common.scoring.outcomes.rows import PredictedRows
from flame_common.study import CohortSettings
from support.outcomes import aalen_johansen, harrell

HORIZONS = (2.0, 5.0, 10.0)
NOISE = CohortSettings(target="y").privacy.cell_noise


def followed(seed, rows, *, competing=False, whole=False, rate=0.1, strength=0.9):
    """Synthetic patients, of whom about half are censored, and risks that are a little off."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    event, other = rate * np.exp(strength * a), 0.06 * np.exp(0.7 * b) * competing + 1e-12
    times = np.array([rng.uniform(0, 18, rows), *rng.exponential([1 / event, 1 / other])])
    guess = 1.2 * event * np.exp(0.3 * c)
    total = (guess + other)[:, None]
    risks = guess[:, None] / total * -np.expm1(-total * HORIZONS)
    ends = (0.5, 1.1, 1.8, 2.5, 3.5, 4.8, 6.2, 8.0, 10.5, 13.0, 16.0)
    widths = np.diff(ends, prepend=0)
    outcome = Survival(
        time="t",
        competing=("2",) * competing,
        horizons=HORIZONS,
        ends=ends,
        hazards=[tuple(each * widths) for each in (rate, 0.06)[: 1 + competing]],
        censoring=tuple(widths / (18 - np.array(ends) + widths / 2)),
    )
    first = np.ceil(times.min(axis=0)) if whole else times.min(axis=0)
    return outcome, Observed(times.argmin(axis=0), first), risks


def measured(seed, rows, *, skewed=False):
    rng = np.random.default_rng(seed)
    predicted = rng.normal(50, 8, rows)
    errors = 4 * rng.lognormal(0, 1, rows) - 5 if skewed else rng.normal(1, 6, rows)
    observed = Observed(np.zeros(rows, int), 50 + 0.8 * (predicted - 50) + errors)
    return Continuous(mean=50, scale=10), observed, predicted[:, None]


def federated(outcome, observed, predictions, seed=0, patients=None, rows=1, log=None):
    """From three sites' sums, with the default noise that each request declares."""
    is_number = isinstance(outcome, Continuous)
    classes = ("a",) if is_number else ("a", "b", "c")[: 1 + outcome.n_scores]
    schema = Schema(classes=classes, features=(), scored=outcome)
    scope = Scope(rows_a_patient=rows)
    setup = Setup(run="0" * 32, cohort=CohortSettings(target="y"), inputs=schema, scope=scope)
    patients = np.arange(len(predictions)) if patients is None else patients
    sites = [
        PredictedRows(
            outcome,
            Observed(observed.labels[own], observed.values[own]),
            patients[own],
            predictions[None, own],
            predictions[own] + [-10, 10] if is_number else None,
            rows,
        )
        for own in (patients % 3 == site for site in range(3))
    ]
    rng = np.random.default_rng(seed)

    def ask(request):
        answers = [site.ask(request) for site in sites]
        exact = {name: sum(answer[name] for answer in answers) for name in answers[0]}
        summands = request.summands(schema)
        assert {name: np.shape(x) for name, x in exact.items()} == {
            name: summand.shape for name, summand in summands.items()
        }
        if log is not None:
            log.append((request, exact, {n: setup.noise(each) for n, each in summands.items()}))
        return {name: rng.normal(exact[name], setup.noise(summands[name])) for name in exact}

    margin = 10 if is_number else None
    figures = score_sums(ask, CountScored(), outcome, margin, Protection.of(setup, 0, lambda: 3))
    return json.loads(json.dumps(figures, allow_nan=False))


def at_hand(outcome, observed, predictions):
    return score_predictions(outcome, observed, np.arange(len(predictions)), predictions)


def weighted(observed, horizon):
    """Cases, and weights from SciPy's Kaplan-Meier estimate of censoring, which follows events."""
    labels, times = observed
    reverse = ecdf(CensoredData(times[labels == 0], right=times[labels > 0] - 1e-9)).sf
    is_known = (labels > 0) | (times >= horizon)
    weights = is_known / reverse.evaluate(np.minimum(times, horizon) - 1e-9)
    return (labels == 1) & (times <= horizon), weights


COHORTS = {
    "plain": {},
    "competing": {"competing": True},
    "whole years": {"whole": True},
    "whole years, competing": {"whole": True, "competing": True},
    "rare and well ranked": {"rate": 0.003, "strength": 2},
}


@pytest.mark.parametrize("score", [federated, at_hand])
@pytest.mark.parametrize("cohort", COHORTS)
def test_survival_figures_are_those_of_the_pooled_rows(cohort, score):
    outcome, observed, risks = followed(0, 1500, **COHORTS[cohort])
    figures = score(outcome, observed, risks)
    fused = figures["models"]["fused"]
    assert fused["c_index"] == pytest.approx(harrell(observed, risks[:, -1]), abs=0.003)
    for horizon, own in zip(HORIZONS, risks.T, strict=True):
        name = f"{horizon:g}"
        found, (cases, weights) = fused["by_horizon"][name], weighted(observed, horizon)
        incidence = aalen_johansen(observed, horizon)
        assert figures["observed"][name]["value"] == pytest.approx(incidence, abs=0.006)
        assert found["observed_expected"] == pytest.approx(incidence / own.mean(), abs=0.03)
        auc = roc_auc_score(cases, own, sample_weight=weights)
        assert found["roc_auc"] == pytest.approx(auc, abs=0.005)
        assert found["brier"] == pytest.approx((weights * (own - cases) ** 2).mean(), abs=0.002)
        logits = (np.log(own) - np.log1p(-own.clip(max=1 - 1e-12))).clip(-10, 10)
        line = LogisticRegression(C=1e9, tol=1e-8).fit(logits[:, None], cases, weights)
        assert found["calibration_slope"] == pytest.approx(line.coef_[0, 0], abs=0.03)
        curve = figures["curves"][name]["decision"]
        thresholds = np.array(curve["thresholds"])[:, None]
        gains = weights * (own >= thresholds) * (cases - ~cases * thresholds / (1 - thresholds))
        # With noise the curve is interpolated within bins of about a dozen patients.
        allowed = np.subtract(curve["high"], curve["low"]) / (3 if score is federated else 8)
        assert (np.abs(curve["net_benefit"] - gains.mean(axis=1)) < allowed).all()


def test_the_observed_risk_has_greenwoods_interval_even_when_few_remain():
    outcome, (labels, times), risks = followed(0, 3000)
    labels, times = labels * (times <= (last := np.linspace(1, 11, 3000))), times.clip(max=last)
    pooled = ecdf(CensoredData(times[labels == 1], right=times[labels == 0])).cdf
    ends = pooled.confidence_interval()
    for horizon, found in at_hand(outcome, Observed(labels, times), risks)["observed"].items():
        truth = [float(end.evaluate(float(horizon))) for end in (ends.low, ends.high)]
        assert found["interval"] == pytest.approx(truth, abs=0.002)


def test_groups_of_risk_have_their_own_incidence_and_numbers_at_risk():
    outcome, observed, risks = followed(1, 3000, competing=True)
    figures = federated(outcome, observed, risks)
    assert list(figures["incidence"]) == ["all", "low", "middle", "high"]
    common = figures["incidence"]["all"]["times"]
    for curve in figures["incidence"].values():
        own = (risks[:, -1] >= curve["risks"][0]) & (risks[:, -1] < curve["risks"][1])
        group = Observed(observed.labels[own], observed.values[own])
        truth = [aalen_johansen(group, time) for time in curve["times"]]
        assert curve["observed"][:-1] == pytest.approx(truth[:-1], abs=0.015)
        at_risk = [(group.values > time).sum() for time in common]
        assert [rows or 0 for rows in curve["at_risk"]] == pytest.approx(at_risk, abs=15)
        assert np.histogram(group.values[group.labels == 1], curve["times"])[0].min() >= 5
    points, order = figures["curves"]["5"]["calibration"], risks[:, -1].argsort()
    groups = np.split(order, np.cumsum(points["rows"])[:-1])
    truth = [aalen_johansen(Observed(*(each[own] for each in observed)), 5) for own in groups]
    assert points["observed"] == pytest.approx(truth, abs=0.025)
    assert points["predicted"] == pytest.approx([risks[own, 1].mean() for own in groups], abs=0.003)


@pytest.mark.parametrize("skewed", [False, True])
def test_continuous_figures_are_those_of_the_pooled_rows(skewed):
    outcome, observed, predictions = measured(0, 1500, skewed=skewed)
    values, predicted = observed.values, predictions[:, 0]
    truth = {
        "rmse": root_mean_squared_error(values, predicted),
        "mae": mean_absolute_error(values, predicted),
        "r2": r2_score(values, predicted),
        "calibration_slope": linregress(predicted, values).slope,
        "calibration_intercept": (values - predicted).mean(),
    }
    exact, figures = (score(outcome, observed, predictions) for score in (at_hand, federated))
    fused = figures["models"]["fused"]
    for name, value in truth.items():
        assert exact["models"]["fused"][name] == pytest.approx(value)
        assert fused[name] == pytest.approx(value, abs=np.diff(fused["intervals"][name])[0] / 8)
    assert fused["coverage"] == pytest.approx((abs(values - predicted) <= 10).mean(), abs=0.001)
    assert fused["width"] == pytest.approx(20, abs=0.05)
    points = figures["curves"]["prediction"]["calibration"]
    groups = np.split(values[predicted.argsort()], np.cumsum(points["rows"])[:-1])
    assert points["observed"] == pytest.approx([own.mean() for own in groups], abs=0.8)


def spread_and_error(runs, name):
    fused = [run["models"]["fused"] for run in runs]
    errors = [np.diff(each["intervals"][name])[0] / 3.92 for each in fused]
    return np.std([each[name] for each in fused], ddof=1), np.mean(errors)


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (followed, ["c_index", "roc_auc", "brier", "observed_expected", "calibration_slope"]),
        (measured, ["rmse", "mae", "r2", "calibration_slope", "calibration_intercept", "coverage"]),
    ],
)
def test_intervals_match_the_spread_over_cohorts_and_count_patients(make, names):
    runs = [federated(*make(seed, 400), seed) for seed in range(60)]
    outcome, observed, predictions = make(0, 400)
    thrice = Observed(*(np.tile(each, 3) for each in observed)), np.tile(predictions, (3, 1))
    repeated = federated(outcome, *thrice, patients=np.tile(np.arange(400), 3), rows=3)
    for name in names:
        spread, error = spread_and_error(runs, name)
        assert 0.8 < error / spread < 1.45, name
        widths = [np.diff(run["models"]["fused"]["intervals"][name]) for run in (repeated, runs[0])]
        assert widths[0] == pytest.approx(widths[1], rel=0.25), name


def evidence(outcome, observed, predictions, patient, value):
    """How far all the sums move if one patient has another value, in deviations of their noise.

    It is the most that a coordinator who knew everything else about everyone could tell.
    """
    log, values = [], observed.values.copy()
    federated(outcome, observed, predictions, log=log)
    values[patient], squares = value, 0.0
    interval = predictions + np.array([-10, 10]) if isinstance(outcome, Continuous) else None
    everyone = np.arange(len(values))
    worlds = [
        PredictedRows(
            outcome, Observed(observed.labels, own), everyone, predictions[None], interval
        )
        for own in (observed.values, values)
    ]
    for request, _, noises in log:
        one, other = (world.ask(request) for world in worlds)
        squares += sum((((one[n] - other[n]) / (noises[n] + 1e-9)) ** 2).sum() for n in one)
    return squares**0.5


def test_no_sum_shows_a_patients_time_within_its_interval():
    outcome, observed, risks = followed(2, 600)
    inside = (observed.labels == 1) & (observed.values > 2.6) & (observed.values < 2.9)
    for patient in np.flatnonzero(inside)[:3]:
        assert evidence(outcome, observed, risks, patient, 3.4) < 2


def test_the_noise_of_a_long_tail_does_not_decide_r_squared():
    rng = np.random.default_rng(0)
    means = 100 * np.exp(0.5 * rng.normal(size=3000))
    values = means * np.exp(1.5 * rng.normal(size=3000).clip(max=3) - 1.125)
    outcome = Continuous(mean=values.mean(), scale=values.std() / 2)
    given = outcome, Observed(np.zeros(3000, int), values), means[:, None]
    found = [federated(*given, seed, np.arange(3000) // 5, rows=5) for seed in range(20)]
    errors = [each["models"]["fused"]["r2"] - r2_score(values, means) for each in found]
    assert np.sqrt(np.mean(np.square(errors))) < 0.02


def test_a_far_outliers_value_stays_hidden_and_the_figures_say_so():
    outcome, observed, predictions = measured(2, 600)
    assert not federated(outcome, observed, predictions)["is_clipped"]
    observed.values[0] = 500
    assert federated(outcome, observed, predictions)["is_clipped"]
    assert evidence(outcome, observed, predictions, 0, 9000) == 0
    rmse = root_mean_squared_error(observed.values, predictions)
    assert at_hand(outcome, observed, predictions)["models"]["fused"]["rmse"] == pytest.approx(rmse)


def test_horizons_that_are_close_or_beyond_the_follow_up_have_no_figures():
    (outcome, (labels, times), risks), log = followed(3, 400), []
    outcome = outcome.model_copy(update={"horizons": (4.99, 5.0, 10.0)})
    figures = federated(outcome, Observed(labels * (times <= 7), times.clip(max=7)), risks, log=log)
    assert (figures["horizon"], list(figures["withheld_horizons"])) == ("5", ["4.99", "10"])
    for cuts in (request.arrays["cuts"] for request, *_ in log if "cuts" in request.arrays):
        assert set(cuts) <= {*outcome.ends, 5, 10} - {4.8}


@pytest.mark.parametrize("rows", [3, 12, 30])
@pytest.mark.parametrize("make", [followed, measured])
def test_few_rows_or_one_prediction_for_all_give_figures_or_a_reason(make, rows):
    for seed in range(4):
        outcome, observed, predictions = make(seed, rows)
        for own in (predictions, np.zeros_like(predictions), np.ones_like(predictions) / 2):
            json.dumps(at_hand(outcome, observed, own), allow_nan=False)
            assert bool(federated(outcome, observed, own, seed)["withheld"]) or rows > 3
