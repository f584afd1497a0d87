"""Survival and continuous studies of synthetic cohorts, in which the truth is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from flame_common.errors import FlameError
from flame_common.fitting import fold_models
from flame_common.fitting.fusion.out_of_fold import settle
from flame_common.study.file import dump_settings, load_study, update
from flame_server.app import run_on
from flame_server.commands.predict import Explaining, predict_file
from support.local import kind_of, model_files, study_on
from support.outcomes import cohort, hazards
from support.transcript import record

SURVIVAL = {"target": "status", "outcome__time": "years", "ignore": ["mmse"], "sites": 3}
CONTINUOUS = {"target": "mmse", "ignore": ["status", "years"], "sites": 3}
LINEAR = {"linear__enabled": True, "network__model": "none", "trees__mode": "none"}
COMPETING = {"outcome__competing": 2, "outcome__horizons": [2, 5, 10]}


def true_risks(table, horizons, *, competing=False):
    event, other = (hazard.to_numpy()[:, None] for hazard in hazards(table))
    total = event + other * competing
    return event / total * (1 - np.exp(-total * horizons))


@pytest.fixture(scope="module")
def survival(tmp_path_factory):
    settings = {**SURVIVAL, **COMPETING, "linear__enabled": True, "importance_rows": 20}
    return study_on(tmp_path_factory.mktemp("survival"), cohort(2500, competing=True), **settings)


@pytest.fixture(scope="module")
def continuous(tmp_path_factory):
    folder = tmp_path_factory.mktemp("continuous")
    return study_on(folder, cohort(1500), **CONTINUOUS, linear__enabled=True)


def test_risks_match_the_true_cumulative_incidences(survival):
    fresh, model = cohort(3000, seed=1), survival.model
    truth, risks = true_risks(fresh, [2, 5, 10], competing=True), model.predict_risk(fresh)
    assert np.abs(risks - truth).mean() < 0.03
    assert (np.diff(risks) > 0).all()
    for member in ("network", "trees", "linear"):
        own = model.probabilities(member, model.table_of(fresh), "")
        assert own.mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.025)
        assert np.corrcoef(own[:, 1], truth[:, 1])[0, 1] > 0.85
    assert model.predict_risk(fresh, [5]) == pytest.approx(risks[:, 1:2])
    assert list(survival.metrics["importance"])[:2] == ["a", "b"]
    assert "years" not in survival.metrics["features"]


def test_a_number_is_predicted_as_ridge_does_with_a_calibrated_interval(continuous):
    fresh, model, known = cohort(3000, seed=1), continuous.model, cohort(1500)
    ridge = Ridge().fit(known[list("abcd")], known["mmse"])
    assert (
        model.score(fresh, fresh["mmse"]) > ridge.score(fresh[list("abcd")], fresh["mmse"]) - 0.01
    )
    low, high = model.predict_interval(fresh).T
    assert 0.87 <= fresh["mmse"].between(low, high).mean() <= 0.93
    assert high.max() == 30


@pytest.mark.parametrize(
    ("run", "columns"),
    [("survival", ["risk_2", "risk_5", "risk_10"]), ("continuous", ["prediction", "low", "high"])],
)
def test_predictions_are_written_and_explained(run, columns, request, tmp_path):
    run, table, out = request.getfixturevalue(run), cohort(5, seed=2), tmp_path / "out.csv"
    table[list("abcd")].to_csv(tmp_path / "new.csv", index=False)
    for _ in range(2):  # its own files may be replaced
        predict_file(run.folder, tmp_path / "new.csv", out, Explaining(1, values=tmp_path / "v"))
    written = pd.read_csv(out)
    assert list(written)[:5] == [*columns, "reason_1", "effect_1"]
    exact, sampled = run.model.explain(table), run.model.explain(table, effort=0.1)
    for each in (exact, sampled):
        total = each.base + each.values.sum(axis=1)
        assert total == pytest.approx(written[list(each.classes)].to_numpy(), abs=1e-5)
    assert np.abs(sampled.values - exact.values).mean() < 0.2 * np.abs(exact.values).mean()
    with pytest.raises(FlameError, match="needs classes"):
        run.model.predict_proba(table)


def test_folds_are_fitted_and_a_site_may_have_no_events(tmp_path, monkeypatch):
    table, folds = cohort(1200), []
    is_apart = (table["status"] == 0) & (table.index < 200)
    sites = table[is_apart], table[~is_apart][::2], table[~is_apart][1::2]
    keep = lambda *given: folds.extend(fold_models(*given)) or ()  # noqa: E731
    monkeypatch.setattr("flame_server.run.coordinator.fold_models", keep)
    run = study_on(tmp_path, *sites, **SURVIVAL, **LINEAR, split__test=None)
    horizons = run.metrics["outcome"]["horizons"]
    assert (horizons, len(folds)) == ([2, 5, 10], 5)
    for model in (run.model, *folds):
        assert np.abs(model.predict_risk(table) - true_risks(table, horizons)).mean() < 0.04


def test_the_folds_set_the_baseline_of_a_member_that_overfits(tmp_path, monkeypatch):
    """Fitted to the rows that the trees memorised, it is too high for new patients."""
    table, fresh, before = cohort(300), cohort(3000, seed=1), []
    monkeypatch.setattr(
        "flame_common.fitting.settle",
        lambda task, model: before.append(model) or settle(task, model),
    )
    trees = {"trees__rounds": 25, "trees__patience": 0, "trees__learning_rate": 0.4}
    settings = {**SURVIVAL, **trees, "network__model": "none", "split__test": None}
    after = study_on(tmp_path, table, **settings).model
    truth = true_risks(fresh, [10]).mean()
    biases = [model.predict_risk(fresh, [10]).mean() - truth for model in (*before, after)]
    assert abs(biases[1]) < 0.04 < biases[0] - 0.01, biases


def test_the_folds_size_the_interval_and_weigh_the_members(tmp_path, monkeypatch):
    table, folds = cohort(500), []
    keep = lambda *given: folds.extend(fold_models(*given)) or tuple(folds)  # noqa: E731
    monkeypatch.setattr("flame_server.run.coordinator.fold_models", keep)
    members = {"linear__enabled": True, "network__model": "none", "privacy__cell_noise": 0}
    run = study_on(tmp_path, table, **CONTINUOUS, **members, split__test=None)
    manifest, errors = run.model.manifest, []
    for fold, rows in table.groupby(pd.read_csv(run.folder / "split.csv")["fold"]):
        model = folds[fold - 1].with_manifest(weights=manifest.weights)
        errors += list(np.abs(model.predict(rows) - rows["mmse"]))
    assert manifest.margin == pytest.approx(np.quantile(errors, 0.9), rel=0.04)
    assert run.metrics["fusion"]["out_of_fold"] and manifest.weights["linear"] > 0.6


def test_whole_years_give_the_observed_shares(tmp_path):
    rng = np.random.default_rng(0)
    years = rng.geometric(0.25, 1000)
    table = cohort(1000).assign(years=years.clip(max=5), status=(years <= 5).astype(int))
    run = study_on(tmp_path, table, **SURVIVAL, **LINEAR, split__test=0)
    shares = [(years <= horizon).mean() for horizon in (1, 2, 5)]
    assert run.model.predict_risk(table).mean(axis=0) == pytest.approx(shares, abs=0.01)


def test_no_total_shows_a_lone_patients_time(tmp_path):
    table = cohort(600)
    table.loc[0, ["years", "status"]] = 777.7, 1
    _, seen = record(lambda: study_on(tmp_path, table, **SURVIVAL, **LINEAR, split__test=0))
    asked = [each.request.arrays["edges"] for each in seen if "edges" in each.request.arrays]
    counted = [edges for edges in asked if edges.shape[1] == 2]
    assert max(edges.max() for edges in counted) < 100
    ends = seen[-1].setup.inputs.outcome.ends
    assert np.histogram(table["years"], [0, *ends])[0].min() >= 8


def test_real_sites_agree_that_a_target_is_continuous_and_a_run_resumes(tmp_path):
    table = cohort(600)
    few = table[:30].assign(mmse=table["mmse"].clip(22, 26))

    def serve(grid, config):
        """As `flame serve` does, which cannot see the tables."""
        path = Path(config["out"]) / "study.yaml"
        study = load_study(path)
        path.write_text(dump_settings(update(study, outcome=update(study.outcome, kind=None))))
        try:
            run_on(grid, config)
        except KeyboardInterrupt:
            run_on(grid, config)

    def interrupt(site, message, answer):
        is_refit = '"refit":true' in message.content["fields"]["request"]
        if kind_of(message) == "Baseline" and is_refit and not stops:
            stops.append(site)
            raise KeyboardInterrupt
        return answer()

    given, stops = (few, table[30::2], table[31::2]), []
    whole = study_on(tmp_path / "a", *given, body=serve, **CONTINUOUS, **LINEAR)
    resumed = study_on(
        tmp_path / "b", *given, body=serve, intercept=interrupt, **CONTINUOUS, **LINEAR
    )
    assert stops
    assert whole.metrics["outcome"]["kind"] == "continuous"
    assert sum(map(sum, whole.metrics["rows"].values())) == 600
    assert model_files(resumed.folder) == model_files(whole.folder)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["fedprox", "fednova", "scaffold"])
def test_each_strategy_learns_risks(tmp_path, strategy):
    table, settings = cohort(800), {"network__strategy": strategy, "trees__mode": "none"}
    model = study_on(tmp_path, table, **SURVIVAL, **settings, network__rounds=10).model
    assert np.corrcoef(model.predict_risk(table, [5]).T, true_risks(table, [5]).T)[0, 1] > 0.85


@pytest.mark.slow
def test_a_kelm_network_learns_from_visits_up_to_the_one_with_the_outcome(tmp_path):
    table = cohort(600).assign(patient=range(600), year=1)
    blank = table.assign(status=np.nan, years=np.nan)
    visits = pd.concat([blank.assign(year=0, a=0), table, blank.assign(year=2, d=table["years"])])
    settings = {"visits": {"time": "year", "unit": "years"}, "id": "patient", "trees__mode": "none"}
    network = {"network__model": "kelm-lstm-transformer", "network__kelm_features": 128}
    model = study_on(tmp_path, visits, **SURVIVAL, **settings, **network, network__rounds=6).model
    risks = model.predict_risk(visits[visits["year"] < 2], [5])
    assert np.corrcoef(risks.T, true_risks(table, [5]).T)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("changes", "settings", "said"),
    [
        ({"status": 0}, SURVIVAL, "0 training patients had the event in 'status'"),
        ({}, {**SURVIVAL, "outcome__horizons": 3650}, "has 3650, but too few patients"),
        ({"years": 0}, SURVIVAL, "a time above zero"),
        ({"mmse": 5}, {**CONTINUOUS, "outcome__kind": "continuous"}, "nothing to learn"),
        ({}, {**CONTINUOUS, "split__validation": 0}, "prediction interval"),
        ({}, {**CONTINUOUS, "privacy__epsilon": 1}, "privacy.epsilon covers only classes"),
    ],
)
def test_what_cannot_be_learnt_is_refused(tmp_path, changes, settings, said):
    with pytest.raises(FlameError, match=said):
        study_on(tmp_path, cohort(200).assign(**changes), **settings)
