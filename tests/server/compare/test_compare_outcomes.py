"""Comparing models of the time to an event, and of a number."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import r2_score

from flame_common.data.outcomes import Continuous, Observed, Survival
from flame_common.numerics.likelihoods import cox
from flame_common.study.file import load_study
from flame_server.compare.catalogue import CATALOGUES
from flame_server.compare.classical import build
from flame_server.compare.comparison import compare
from flame_server.compare.influence import c_index, r2
from flame_server.compare.plan import choose, tables_for
from flame_server.compare.regressors import Cox, predict_outcome
from flame_server.compare.significance import influence_tests
from support.local import simulate_locally
from support.tables import save


def cohort(rows, seed=0):
    """The event's hazard is 0.1·exp(a), and the competing one's is 0.05."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(rows, 3))
    event = rng.exponential(10 / np.exp(inputs[:, 0]))
    times = np.array([rng.uniform(0, 20, rows), event, rng.exponential(20, rows)])
    return inputs, Observed(times.argmin(axis=0), times.min(axis=0))


def test_the_c_index_counts_every_comparable_pair():
    inputs, (labels, times) = cohort(600)
    risks, times = inputs[:, 0].round(1), np.where(labels == 2, np.inf, times.round())
    pairs = [
        1.0 if risks[i] > risks[j] else 0.5 * (risks[i] == risks[j])
        for i in np.flatnonzero(labels == 1)
        for j in np.flatnonzero((times > times[i]) | ((times == times[i]) & (labels == 0)))
    ]
    found = c_index(risks, Observed(labels, np.where(labels == 2, 0, times)))
    assert found.value == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize("figure", [c_index, r2])
def test_an_influence_is_what_leaving_the_row_out_changes(figure):
    inputs, (labels, times) = cohort(300)
    observed = Observed(labels, times if figure is c_index else inputs[:, :2].sum(axis=1))
    whole = figure(inputs[:, 0], observed)
    changes = [
        whole.value - figure(inputs[kept, 0], Observed(*(own[kept] for own in observed))).value
        for kept in ~np.eye(300, dtype=bool)[:40]
    ]
    assert whole.influences[:40] == pytest.approx(changes, rel=0.05, abs=1e-5)


def test_r2s_test_is_about_students_and_more_seeds_of_the_same_patients_prove_nothing_more():
    signal, noise, a, b = np.random.default_rng(0).normal(size=(4, 500))
    observed, people = Observed(np.zeros(500), signal + noise), np.arange(500)
    predictions = {"a": signal + 0.3 * a, "b": signal + 0.45 * b}
    figures = {name: [r2(own, observed)] for name, own in predictions.items()}
    assert figures["a"][0].value == pytest.approx(r2_score(observed.values, predictions["a"]))
    (p,) = influence_tests(people, figures)["p"]
    errors = [(own - observed.values) ** 2 for own in predictions.values()]
    assert p == pytest.approx(ttest_rel(*errors).pvalue, rel=0.2)
    thrice = {name: own * 3 for name, own in figures.items()}
    assert influence_tests(np.tile(people, 3), thrice)["p"][0] == pytest.approx(p)


def test_cox_solves_the_penalised_score_equations():
    inputs, (labels, times) = cohort(300)
    weights = Cox(alpha=2).fit(inputs, times, (labels == 1) * 1.0).weights
    scores = cox(inputs, inputs @ weights, times, labels == 1).scores().sum(axis=0)
    assert scores == pytest.approx(2 * weights, abs=0.01)


@pytest.mark.parametrize("kind", ["survival", "continuous"])
def test_every_classical_model_comes_near_the_truth(kind):
    (inputs, observed), (fresh, _) = cohort(700), cohort(300, seed=1)
    hazards = {"hazards": ((0.2,) * 5, (0.1,) * 5), "censoring": (0.1,) * 5}
    outcome = Survival(time="t", competing=("2",), horizons=(6,), ends=(2, 4, 6, 8, 10), **hazards)
    hazard = 0.1 * np.exp(fresh[:, 0])
    truth = hazard / (hazard + 0.05) * -np.expm1(-6 * (hazard + 0.05))
    if kind == "continuous":
        outcome, truth = Continuous(mean=50, scale=9), 50 + 10 * fresh[:, 0]
        observed = observed._replace(values=50 + 10 * inputs[:, 0])
    for name, model in CATALOGUES[kind].items():
        if not model.remedy:
            chosen = {key: values[0] for key, values in model.grid.items()}
            estimator = lambda: build(name, chosen, 0, kind)  # noqa: B023, E731
            found = predict_outcome(estimator, outcome, inputs, observed, fresh)[:, 0]
            assert r2_score(truth, found) > 0.7, name


def test_models_that_cannot_serve_are_left_out_and_the_others_are_planned():
    study = load_study(None, {"compare.models": "all", "outcome.time": "years"})
    tables = tables_for(choose(study), study)
    assert set(tables) == {"models", "strategies", "ablation", "alpha"}
    left_out = {arm.name for arm in tables["models"] if arm.left_out}
    assert left_out >= {"qda", "knn", "hybrids", "stability"}
    assert not left_out & {"cox", "lightgbm", "flame", "tabm"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "main", "regression"),
    [
        ({"target": "status", "outcome.time": "years", "outcome.competing": 2}, "c_index", "cox"),
        ({"target": "years"}, "r2", "ridge"),
    ],
)
def test_flame_scores_as_its_own_simulation_does(outcome, main, regression, tmp_path):
    inputs, (labels, times) = cohort(500)
    table = pd.DataFrame(inputs.round(2)).add_prefix("x").assign(status=labels, years=times)
    settings = {"data": save(tmp_path, table), "sites": 2, "split.test": 0.3, **outcome}
    settings |= {"network.rounds": 4, "trees.rounds": 12, "privacy.cell_noise": 0}
    models = {"compare.models": f"flame,stepnet,{regression},qda", "compare.seeds": 1}
    models |= {"compare.jobs": 1, "compare.pool_networks": True}
    out = compare(None, settings | models, tmp_path / "out")

    results = pd.read_csv(out / "results.csv", index_col="model")
    quicker = {"sites_alone": False, "importance_rows": 0, "report.enabled": False}
    model = simulate_locally(tmp_path, settings | quicker).model
    is_test = (pd.read_csv(out / "split.csv")["part"] == "test").to_numpy()
    figure = {"c_index": c_index, "r2": r2}[main]
    own = figure(model.predict(table[is_test]), Observed(labels[is_test], times[is_test]))
    assert results.loc["flame", main] == pytest.approx(own.value, abs=0.005)
    assert results.loc[regression, main] == pytest.approx(own.value, abs=0.06)
    assert results.loc["stepnet", ["status", "trained_on"]].tolist() == ["ok", "pooled"]
    assert results.loc["qda", "status"] == "skipped"
    assert pd.read_csv(out / "pairs.csv")["p"].between(0, 1).tolist() == [True] * 3
    page = (out / "report.html").read_text()
    assert "qda skipped" in page and "acro-F1" not in page
