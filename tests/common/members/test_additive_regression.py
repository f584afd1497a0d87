"""The additive member without ε: against scikit-learn, on each kind of table, and when left out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from common.members.test_linear import OneSite, synthetic
from flame_client.results import OWN_PAGE
from flame_common.computations.linear import TERM_BOUND, CurveLoss
from flame_common.data.schema import QUANTILE_LEVELS
from flame_common.data.splits import Part
from flame_common.members.additive.regression import design_of
from flame_common.members.registry import members_of
from flame_common.model import load_model
from flame_common.protocol.refusals import RefusalError
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import load_study
from flame_server.compare.comparison import _plan
from server.output.test_calculator import post
from support.local import kind_of, model_files, study_on
from support.outcomes import cohort
from support.pages import Dashboard
from support.reconstruction import terms_of
from support.sites import deploy, make_sites
from support.tables import patients, save
from support.transcript import of_kind, record

ALONE = {"network__model": "none", "trees__mode": "none", "additive__enabled": True}
EVERY_MEMBER = ["network", "trees", "linear", "additive"]
CONFIGS = Path(__file__).parents[3] / "configs"


def fitted_on_terms(folder, table, **settings):
    """A noiseless run, its terms scaled so that one penalty suits all, and its rows learnt from."""
    settings |= {**ALONE, "privacy__cell_noise": 0}
    run, seen = record(lambda: study_on(folder, table, **settings))
    arrays = of_kind(seen, CurveLoss)[0].request.arrays
    _, design = design_of(seen[-1].setup.inputs, arrays["quantiles"], arrays["gaps"])
    used = pd.read_csv(run.folder / "split.csv")["part"] != "test"
    return run, terms_of(seen, table).to_numpy() * design.priors**0.5, used


@pytest.mark.parametrize("stages", [{}, {"MCI": "AD"}], ids=["three classes", "two classes"])
def test_five_sites_fit_scikit_learns_logistic_regression_on_the_terms(tmp_path, stages):
    table = patients(500).replace({"stage": stages})
    run, terms, used = fitted_on_terms(tmp_path, table)
    expected = LogisticRegression(C=1 / run.metrics["additive"]["penalty"], tol=1e-8)
    expected.fit(terms[used], table["stage"][used])
    found = run.model.predictor("additive").probabilities(run.model.inputs("additive", table, ""))
    assert found == pytest.approx(expected.predict_proba(terms), abs=3e-3)


def test_and_its_ridge_regression_for_a_number(tmp_path):
    table = cohort(500).drop(columns=["years", "status"])
    table["mmse"] += np.cos(2 * table["c"])
    run, terms, used = fitted_on_terms(tmp_path, table, target="mmse")
    # A score is in half standard deviations, and no error here is large enough for Huber's loss.
    expected = Ridge(4 * run.metrics["additive"]["penalty"]).fit(terms[used], table["mmse"][used])
    scores = run.model.predictor("additive").scores(run.model.inputs("additive", table, ""))[:, 0]
    found, ridge = scores * run.model.manifest.inputs.outcome.unit / 2, expected.predict(terms)
    assert found - found.mean() == pytest.approx(ridge - ridge.mean(), abs=0.05)
    assert run.metrics["test"]["models"]["fused"]["r2"] > 0.75


def categories():
    table = patients(400)
    grade = pd.cut(table["score"], [0, 22, 26, 99], labels=["low", "middling", "high"])
    return table[["sex", "smoker", "stage"]].assign(grade=grade.mask(table.index % 9 == 0))


def visits():
    table = patients(300)
    later = table.assign(year=3, stage=np.where(table["score"] < 24, "AD", "MCI"))
    first = table.assign(stage="MCI")
    return pd.concat([first.assign(year=0, score=26), first.assign(year=1), later])


HISTORIES = {
    "id": "patient_id",
    "visits": {"time": "year", "unit": "years"},
    "conversion": {"years": 2, "landmark": 1, "to_stage": ["AD"]},
}
SURVIVAL = {"target": "status", "outcome__time": "years", "ignore": ["mmse"]}
TABLES = {
    "categories": (categories, {}, "roc_auc", 0.75),
    "visits": (visits, HISTORIES, "c_index", 0.8),
    "survival": (lambda: cohort(500), SURVIVAL, "c_index", 0.65),
    "a number": (lambda: cohort(500), {"target": "mmse"}, "r2", 0.7),
}


@pytest.mark.parametrize("name", TABLES)
def test_it_learns_each_kind_of_table_in_folds(tmp_path, name):
    make, settings, figure, least = TABLES[name]
    settings = ALONE | settings | {"trees__mode": None, "trees__rounds": 4, "split__test": None}
    run = study_on(tmp_path, make(), sites=3, report__enabled=True, **settings)
    assert run.metrics["test"]["models"]["additive"][figure] > least
    assert run.metrics["trees"]["averaged"] == 6
    assert "additive model" in (run.folder / "report.html").read_text()


def test_a_few_patients_extreme_values_are_no_knots(tmp_path):
    table = patients(300).assign(part=np.resize(["train"] * 3 + ["validation", "test"], 300))
    table.loc[[0, 1], "score"], table.loc[[2, 5], "score"] = [61.3, 987.6], [-4.2, -333.3]
    run = study_on(tmp_path, table, **ALONE, split__test=None, split__column="part")
    at = run.model.manifest.inputs.input_names.index("score")
    knots = run.model.predictor("additive").knots[at]
    usual = table["score"].drop([0, 1, 2, 5])
    assert usual.min() < knots.min() < knots.max() < usual.max()


@pytest.mark.parametrize(
    ("study", "settings", "members"),
    [
        (None, {}, EVERY_MEMBER),
        (None, {"additive.enabled": False}, EVERY_MEMBER[:3]),
        (None, {"network.model": "none"}, ["trees", "linear"]),
        (None, {"trees.mode": "central"}, EVERY_MEMBER[:3]),
        ("flame-paper.yaml", {}, ["network", "trees"]),
        ("kelm-paper.yaml", {}, ["network"]),
        ("paquid.yaml", {}, ["linear"]),
    ],
)
def test_it_joins_only_the_default_members(study, settings, members):
    study = resolve_defaults(load_study(study and CONFIGS / study, settings), may_pool=True)
    assert [member.name for member in members_of(study)] == members


def test_hospitals_the_dashboard_and_the_calculator_get_all_four_members(tmp_path):
    tables = [patients(150, seed) for seed in range(3)]
    sites = make_sites(tmp_path, tables, release_metrics=True)
    settings = {"linear__enabled": None, "sites_alone": True, "report__enabled": True}
    metrics = deploy(tmp_path / "run", sites, **settings)
    received = next(Path(sites[0]["state"]).glob("models/*/"))
    assert metrics["sites_alone"]["site-001"]["alone"] and (received / OWN_PAGE).exists()
    for page in ((received / "report.html").read_text(), Dashboard(tmp_path / "run").get("/").text):
        assert "Additive model" in page
    model, patient = load_model(received), tables[0][:1].assign(volume=None)
    assert list(model.members) == EVERY_MEMBER and model.manifest.weights["additive"] > 0
    (response,) = post([patient.to_dict("records")], "/predict?reasons=1", model)
    (row,) = response.json()
    assert [row[f"p_{name}"] for name in model.classes_] == pytest.approx(
        model.predict_proba(patient)[0], abs=1e-4
    )
    assert "score" in row["reason_1"]


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr("flame_common.members.additive.member._MOST_ROWS", 100)


def test_a_large_cohort_goes_without_it_and_no_page_says_otherwise(tmp_path, low_limit):
    settings = {"linear__enabled": None, "report__enabled": True, "sites_alone": True}
    run = study_on(tmp_path, patients(), sites=3, split__test=None, **settings)
    assert list(run.metrics["fusion"]["weights"]) == list(run.model.members) == EVERY_MEMBER[:3]
    assert list(run.metrics["test"]["models"]) == [*EVERY_MEMBER[:3], "fused"]
    assert run.metrics["additive"] is None
    for page in ((run.folder / "report.html").read_text(), Dashboard(run.folder).get("/").text):
        assert "Linear model" in page and "additive model" not in page.lower()


def test_but_it_may_be_asked_for(tmp_path, low_limit):
    assert list(study_on(tmp_path, patients(), **ALONE).model.members) == ["additive"]


def test_a_comparisons_flame_goes_without_it_too(tmp_path, low_limit):
    settings = {"data": save(tmp_path, patients()), "target": "stage", "split.test": 0.2}
    arms = next(_plan(load_study(None, settings), tmp_path)).arms
    assert list(arms["flame"].jobs) == EVERY_MEMBER[:3]
    assert arms["flame-additive"].jobs["additive"].study.has_additive


def test_a_study_that_is_resumed_in_the_refit_needs_no_site_that_has_left(tmp_path):
    sites = make_sites(tmp_path, [patients(80, seed) for seed in range(5)])

    def crash(site, message, answer):
        if (
            kind_of(message) == "CurveLoss"
            and '"refit":true' in message.content["fields"]["request"]
        ):
            raise KeyboardInterrupt
        return answer()

    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "run", sites, crash, federation__wait=0, **ALONE)
    metrics = deploy(tmp_path / "run", sites[:4], federation__wait=0, **ALONE)
    assert metrics["test"]["sites"] == 4 and metrics["test"]["models"]["fused"]["roc_auc"] > 0.75
    assert "additive.safetensors" in model_files(tmp_path / "run")


def request_with(n_terms=8, **arrays):
    """Sound for two numbers with no gaps, but for what is given."""
    sound = {
        "weights": np.zeros((n_terms + 1, 1, 2), np.float32),
        "quantiles": np.tile(4 * QUANTILE_LEVELS - 2, (2, 1)).astype(np.float32),
        "gaps": np.zeros(2),
    }
    return CurveLoss(arrays=sound | arrays, degree=4, hessian="diagonal")


@pytest.mark.parametrize(
    "damaged",
    [
        request_with(7),
        request_with(9),
        request_with(gaps=np.array([0.5, 0])),  # which makes a ninth term
        request_with(quantiles=np.zeros((2, 20), np.float32)),
    ],
)
def test_a_site_refuses_weights_that_do_not_fit_the_terms(damaged):
    site = OneSite(*synthetic(50, 2))
    site.ask(request_with())
    with pytest.raises(RefusalError, match="do not fit its terms"):
        site.ask(damaged)


@pytest.mark.parametrize(
    "damaged",
    [
        request_with(0),
        request_with(weights=np.zeros((), np.float32)),
        request_with(quantiles=np.full((2, 20), 1e300)),
        request_with(quantiles=np.full((2, 20), np.nan, np.float32)),
        request_with(quantiles=np.zeros((2, 19), np.float32)),
        request_with(gaps=np.zeros(3)),
        request_with(gaps=np.array([np.inf, 0])),
        request_with().model_copy(update={"hessian": "full"}),
    ],
)
def test_malformed_arrays_fail_the_check(damaged):
    with pytest.raises(ValueError, match="do not fit"):
        damaged.check(OneSite(*synthetic(50, 2)).setup.inputs)


def test_any_terms_are_within_their_bound_and_only_the_latest_are_kept():
    site, rng = OneSite(*synthetic(1, 2), noisy=False, n_classes=2), np.random.default_rng(0)
    for scale in 10.0 ** np.arange(-30, 37, 3):
        quantiles = (scale * rng.normal(size=(2, 20))).astype(np.float32)
        totals = site.ask(request_with(10, quantiles=quantiles, gaps=scale * rng.normal(size=2)))
        assert np.abs(totals["gradient"]).max() <= TERM_BOUND / 2
    assert len(site.session.kept) == len(site.session.rows(Part.TRAIN).kept) == 1
