"""The meta-analysis from sums, against one of the hospitals' own figures."""

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.special import logit
from scipy.stats import t
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from flame_common.computations.hospitals import NAMES, HospitalTerms
from flame_common.protocol.sums import Measured
from flame_common.scoring.hospitals import across_hospitals
from flame_common.scoring.own_estimates import OwnEstimate, hospital_terms, own_estimates
from flame_common.scoring.predictions import Predictions
from support.scores import risks

CENTRES = {"roc_auc": 0.8, "observed_expected": 0.0, "calibration_slope": 1.0}


def estimates_of(labels, probabilities, patients=None):
    patients = np.arange(len(labels)) if patients is None else patients
    own = probabilities[None]
    return own_estimates(Predictions(labels, patients, own, own.argmax(2)), 1, 5)


def pooled(labels, probabilities):
    risk = probabilities[:, 1]
    line = LogisticRegression(C=1e12, tol=1e-10).fit(logit(risk)[:, None], labels)
    values = roc_auc_score(labels, risk), np.log(labels.sum() / risk.sum()), line.coef_[0, 0]
    return dict(zip(NAMES, values, strict=True))


def combined(sites, releasing=0, noise=0, seed=0, log=None):
    """With the noise that the gate would add at each site."""
    rng = np.random.default_rng(seed)

    def noisy(found):
        if not isinstance(found, Measured):
            return found
        return rng.normal(found.values, noise * found.influence / len(sites) ** 0.5)

    def ask(**fields):
        request = HospitalTerms(risk_class=1, sites=len(sites), **fields)
        own = [
            hospital_terms(request, e, noise, releases=n < releasing) for n, e in enumerate(sites)
        ]
        totals = {name: sum(noisy(answer[name]) for answer in own) for name in own[0]}
        if log is not None:
            log.append(totals)
        return totals

    return across_hospitals(ask, CENTRES, min_sites=3)[0]


def unlike_sites(seed, n_sites):
    rng = np.random.default_rng(seed)
    return [
        risks([seed, n], rng.integers(200, 900), slope=rng.normal(1, 0.3), shift=rng.normal(0, 0.5))
        for n in range(n_sites)
    ]


def test_a_sites_own_figures_are_scikit_learns_and_their_variances_a_jackknifes():
    labels, probabilities = risks(0, 150, slope=0.8, shift=0.3)
    ours, expected = estimates_of(labels, probabilities), pooled(labels, probabilities)
    without = [pooled(np.delete(labels, n), np.delete(probabilities, n, 0)) for n in range(150)]
    for name, own in ours.items():
        moves = np.array([each[name] for each in without]) - expected[name]
        assert own.value == pytest.approx(expected[name], abs=1e-4)
        assert own.variance == pytest.approx(149 * moves.var(), rel=0.15)
        assert own.influence == pytest.approx(np.abs(moves).max(), rel=0.2)
    again = np.repeat(np.arange(150), 4)
    for name, own in estimates_of(labels[again], probabilities[again], again).items():
        assert vars(own) == pytest.approx(vars(ours[name]), rel=1e-3)


@pytest.mark.parametrize(("noise", "error"), [(0, 1e-3), (0.5, 0.06)])
def test_the_sums_give_the_meta_analysis_of_the_sites_own_figures(noise, error):
    pairs = unlike_sites(0, 8)
    sites = [estimates_of(*pair) for pair in pairs]
    found = combined(sites, noise=noise)
    for name in NAMES:
        y = np.array([pooled(*pair)[name] for pair in pairs])
        a, v = np.transpose([(site[name].weight, site[name].variance) for site in sites])
        mean = np.average(y, weights=a)
        q, by_chance = a @ (y - mean) ** 2, a @ v - a**2 @ v / a.sum()
        between = (q - by_chance) / (a.sum() - a @ a / a.sum())
        half = t.ppf(0.975, 6) * np.sqrt(between + a**2 @ (v + between) / a.sum() ** 2)
        scale = np.log if name == "observed_expected" else np.array
        spread, tau = found[name]["spread"], between**0.5
        assert scale(found[name]["mean"]["value"]) == pytest.approx(mean, abs=error * tau)
        assert spread["tau"] == pytest.approx(tau, rel=error)
        assert spread["i_squared"] == pytest.approx(1 - by_chance / q, abs=error)
        if name == "roc_auc":
            scale, mean, half = logit, logit(mean), half / (mean * (1 - mean))
        ends = [mean - half, mean + half]
        assert scale(spread["prediction"]) == pytest.approx(ends, abs=error * half)


def test_like_sites_have_no_spread_and_a_prediction_interval_holds_the_next_site():
    alike = combined([estimates_of(*risks(seed, 300)) for seed in range(40)], noise=0.5)
    assert all(each["spread"]["i_squared"] < 0.35 for each in alike.values())
    covered = []
    for seed in range(40):
        found = combined([estimates_of(*pair) for pair in unlike_sites(seed, 6)], 0, 0.5, seed)
        low, high = found["calibration_slope"]["spread"]["prediction"]
        covered.append(
            np.mean([low < s < high for s in np.random.default_rng(0).normal(1, 0.3, 99)])
        )
    assert np.mean(covered) > 0.88


def test_tiny_sites_and_sites_of_one_class_count_only_where_they_have_a_figure():
    labels, probabilities = risks(0, 40)
    one_class, tiny = estimates_of(labels * 0, probabilities), estimates_of(*risks(0, 8))
    assert list(one_class) == ["observed_expected"] and not tiny
    assert one_class["observed_expected"].value == pytest.approx(
        np.log(0.5 / probabilities[:, 1].sum())
    )
    found = combined([*(estimates_of(*pair) for pair in unlike_sites(1, 3)), one_class, tiny])
    assert [found[name]["sites"] for name in NAMES] == [3, 4, 3]
    assert [bool(found[name]["spread"]) for name in NAMES] == [False, True, False]
    assert all("No hospital has" in each["withheld"] for each in combined([tiny] * 3).values())


@pytest.mark.parametrize(
    ("n_sites", "releasing", "asked"),
    [
        (2, 0, set()),
        (3, 1, set()),
        (6, 5, set()),
        (2, 2, {"mean"}),
        (3, 0, {"mean"}),
        (5, 2, {"mean"}),
        (3, 3, {"mean", "spread"}),
        (4, 0, {"mean", "spread"}),
    ],
)
def test_no_total_is_asked_for_that_too_few_unreleased_figures_add_to(n_sites, releasing, asked):
    log, sites = [], [estimates_of(*risks(seed, 200)) for seed in range(n_sites)]
    found = combined(sites, releasing, log=log)["roc_auc"]
    assert {name.split()[0] for totals in log for name in totals} == {"sites", *asked}
    assert {key for key in ("mean", "spread") if found[key]} == asked
    assert bool(found["withheld"]) == (len(asked) < 2) and len(log) <= 2


def test_quite_other_figures_give_the_same_totals_even_with_sizes_and_one_figure_known():
    def totals(values):
        log, pairs = [], zip(values, sizes, strict=True)
        combined([{"roc_auc": OwnEstimate(y, 0.001, 0.01, n)} for y, n in pairs], log=log)
        return np.concatenate([log[1]["mean roc_auc"], log[1]["spread roc_auc"]])

    values, sizes = np.array([0.75, 0.7, 0.8, 0.88]), np.array([30, 60, 100, 200])
    roots = np.sqrt(sizes / (sizes + 50))[1:]
    plane = null_space(roots[None])
    turned = plane @ (np.array([[0, -1], [1, 0]]) - np.eye(2)) @ plane.T @ (roots * values[1:])
    others = values + np.append(0, turned / roots)
    assert np.abs(others - values)[1:].min() > 0.02
    assert totals(others) == pytest.approx(totals(values))
