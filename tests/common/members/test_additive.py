"""The additive model, and whole studies under ε with their default member."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from flame_client.answers import additive
from flame_client.site.rows import Rows, SiteTable
from flame_common.computations.additive import CalibrationGradient, TermGradient, TermProducts
from flame_common.data.schema import Number, Schema
from flame_common.errors import FlameError
from flame_common.protocol.requests import Setup
from flame_common.study import CohortSettings
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import dump_settings, load_study
from flame_server.run.planning import plan_run
from support.accountants import loss_distribution_epsilon
from support.local import kind_of, model_files, private_study_on, round_of
from support.sites import audit_entries, deploy, make_sites
from support.tables import STAGES, patients


def cohort(rows, seed):
    """With the true risk: a bend, a skewed number far from zero, a level, and idle columns."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 10))
    table = pd.DataFrame(z * 10.0 ** np.arange(-3, 7)).add_prefix("x")
    table["x1"], table["ward"] = 300 + 40 * np.exp(z[:, 1] / 2), rng.choice(["a", "b"], rows)
    risks = expit(z[:, 0] ** 2 * 0.8 + z[:, 1] + (table["ward"] == "b") - 3)
    return table.assign(stage=(rng.random(rows) < risks).astype(int)), risks


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"privacy__epsilon": 2, "privacy__noise": "shared", "report__enabled": True}
    return private_study_on(tmp_path_factory.mktemp("additive"), cohort(5000, 0)[0], **settings)


def test_it_finds_a_bend_that_a_line_cannot_and_gives_true_risks(run):
    fresh, risks = cohort(20_000, 1)
    ours = run.model.predict_proba(fresh)[:, 1]
    assert list(run.model.members) == ["additive"]
    assert roc_auc_score(fresh["stage"], ours) > roc_auc_score(fresh["stage"], risks) - 0.03
    assert ours.mean() == pytest.approx(risks.mean(), rel=0.08)


def test_its_risks_are_neither_too_bold_nor_too_timid(tmp_path_factory):
    """One study's slope has a standard deviation of 0.14, and its noise differs by processor."""
    fresh, slopes = cohort(20_000, 1)[0], []
    for seed in range(2, 8):
        settings = {"privacy__epsilon": 2, "privacy__noise": "shared", "seed": seed}
        run = private_study_on(tmp_path_factory.mktemp("slope"), cohort(5000, seed)[0], **settings)
        ours = run.model.predict_proba(fresh)[:, 1:]
        fit = LogisticRegression(C=1e6).fit(np.log(ours / (1 - ours)), fresh["stage"])
        slopes.append(fit.coef_.item())
    assert np.mean(slopes) == pytest.approx(1, abs=0.15)


def test_a_run_spends_all_of_its_epsilon_and_no_more_by_another_accountant(run):
    entries = audit_entries({"state": run.folder.parent / "scratch/kits/site-0/state"})
    charges = [entry["charge"] for entry in entries if "charge" in entry]
    for part in (0, 2):
        noises = [charge["noise"] for charge in charges if charge["part"] == part]
        assert 1.99 < loss_distribution_epsilon(noises, 0.75e-6) < 2.001


def test_the_report_says_what_the_run_promises(run):
    from flame_server.output.report import write_report

    assert "drawn from the study’s seed" in (run.folder / "report.html").read_text()
    metrics = run.metrics | {"privacy": run.metrics["privacy"] | {"seeded_noise": False}}
    (run.folder / "metrics.json").write_text(json.dumps(metrics))
    write_report(run.folder)
    page = (run.folder / "report.html").read_text()
    assert "at most about 88% sure" in page and "at most 1 site colluded" in page


def test_under_light_noise_the_linear_member_is_logistic_regression(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(8000, 3)) @ np.triu(np.ones((3, 3))) + 9).add_prefix("x")
    ill = rng.random(8000) < expit(0.6 * table["x0"] - 0.5 * table["x1"] - 1.5)
    settings = {"privacy__epsilon": 30, "linear__enabled": True, "split__test": 0, "sites": 1}
    model = private_study_on(tmp_path, table.assign(stage=ill.astype(int)), **settings).model
    expected = LogisticRegression(C=1e6).fit(table, ill).predict_proba(table)
    assert list(model.members) == ["linear"]
    assert np.abs(model.predict_proba(table) - expected).mean() < 0.01


@pytest.mark.parametrize("seed", range(20))
def test_whatever_a_request_carries_one_patient_adds_a_norm_of_at_most_one(seed):
    rng = np.random.default_rng(seed)

    def wild(*shape):
        return rng.normal(size=shape) * 10.0 ** rng.uniform(-3, 4)

    numbers = [Number(name=name, median=0, mean=0, scale=1, text_is_gap=True) for name in "ab"]
    schema = Schema(classes=STAGES, features=numbers)
    setup = Setup(run="0" * 32, cohort=CohortSettings(), inputs=schema)
    cells = np.array([*wild(6), np.nan, 1e30, -np.inf, "text"], object)
    table = pd.DataFrame(rng.choice(cells, (12, 2)), columns=["a", "b"]).astype("str")
    rows = Rows(SiteTable(table, setup, ""), np.arange(12), rng.integers(-1, 3, 12), np.arange(12))
    arrays = {"knots": np.sort(wild(2, 4)), "heights": wild(2, 5, 3), "intercepts": wild(3)}
    terms = arrays | {"term_inputs": rng.integers(2, size=6), "term_heights": wild(6, 5)}
    for request in (
        TermProducts(arrays=terms),
        TermGradient(arrays=terms, class_weights=tuple(rng.random(3))),
        CalibrationGradient(arrays=arrays, residual_scale=9 * rng.random(), slope_scale=1e3),
    ):
        request.check(schema)
        totals = [additive.on_rows(rows, np.arange(n), request).popitem()[1] for n in range(13)]
        moves = [np.linalg.norm(step) for step in np.diff(totals, axis=0)]
        assert 0 < max(moves) <= request.sensitivity(schema) * (1 + 1e-9)


def test_a_resume_asks_for_nothing_again_and_a_sum_that_lost_two_sites_is_skipped(tmp_path, caplog):
    sites = make_sites(tmp_path, [patients(300, n) for n in range(5)], allow_shared_noise=True)
    study = {"privacy__epsilon": 3, "privacy__noise": "shared", "network__rounds": None}
    asked = []
    caplog.set_level("INFO", "flame")

    def trouble(site, message, answer):
        reply, step = answer(), (kind_of(message), round_of(message))
        asked.extend([step[1]] if site == 1 and step[0] == "TermGradient" else [])
        if step == ("TermGradient", 5) and asked.count(5) == 1:
            raise KeyboardInterrupt
        return None if site > 3 and 7 in asked else reply

    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "run", sites, trouble, classes=STAGES, **study)
    metrics = deploy(tmp_path / "run", sites, trouble, classes=STAGES, **study)
    assert asked[:6] == [1, 3, 4, 5, 5, 6] and "Round 7 is skipped" in caplog.text
    assert metrics["test"]["models"]["fused"]["roc_auc"] > 0.75


def test_what_the_study_states_is_not_asked_for(tmp_path):
    table, kinds = patients(600)[["age", "smoker", "stage"]], set()

    def note(site, message, answer):
        kinds.add(kind_of(message))
        return answer()

    stated = {"ranges": {"AGE": [50, 100]}, "levels": {"smoker": ["never", "former", "pipe"]}}
    settings = {f"privacy__{key}": value for key, value in stated.items()}
    run = private_study_on(tmp_path, table, intercept=note, privacy__epsilon=1, sites=1, **settings)
    age, smoker = run.model.manifest.inputs.features
    assert not kinds & {"Survey", "NameLevels"} and run.metrics["scope"]["spent"] < 0.12
    assert 50 <= min(age.quantiles) < max(age.quantiles) <= 100
    assert smoker.levels == ("former", "never", "pipe")
    with pytest.raises(FlameError, match=r"privacy\.ranges names 'agee'.*Did you mean 'age'"):
        private_study_on(
            tmp_path / "b", table, privacy__epsilon=1, privacy__ranges={"agee": [1, 2]}
        )


def test_only_a_simulation_that_asks_for_it_has_seeded_noise(tmp_path):
    def model(name, seeded):
        settings = {"privacy__epsilon": 1, "privacy__seeded_noise": seeded, "sites": 1}
        return model_files(private_study_on(tmp_path / name, patients(60), **settings).folder)

    assert model("a", True) == model("b", True) and model("c", False) != model("d", False)
    with pytest.raises(FlameError, match="Real sites draw their own noise"):
        plan_run(None, {"target": "y", "privacy.seeded_noise": True}, tmp_path / "e", resume=False)


def test_one_more_patient_moves_nobody_to_another_simulated_site(tmp_path):
    def places(name, table):
        settings = {"privacy__epsilon": 1, "body": lambda grid, config: None}
        return pd.read_csv(
            private_study_on(tmp_path / name, table, **settings).folder / "split.csv"
        )

    whole, fewer = places("a", patients()), places("b", patients()[1:])
    assert list(whole["site"][1:]) == list(fewer["site"]) and whole["site"].nunique() == 5


@pytest.mark.parametrize(
    ("given", "named", "used"),
    [
        ({"network.strategy": "fedprox"}, "network.strategy", {"network": {"model": "none"}}),
        ({"network.rounds": 5, "network.keep": "last"}, None, {"privacy": {"batch_size": 4096}}),
        ({"trees.mode": "federated", "trees.depth": 5}, "trees.depth", {"trees": {"depth": 2}}),
        ({"importance_rows": 9}, "importance_rows", {"split": {"validation": 0}}),
    ],
)
def test_settings_without_effect_are_named_and_replaced(tmp_path, caplog, given, named, used):
    study = resolve_defaults(load_study(None, {"privacy.epsilon": 1, **given}), may_pool=False)
    assert (f"what is used: {named}." in caplog.text) if named else "no effect" not in caplog.text
    (tmp_path / "study.yaml").write_text(text := dump_settings(study))
    assert all(yaml.safe_load(text)[group].items() >= own.items() for group, own in used.items())
    caplog.clear()
    assert resolve_defaults(load_study(tmp_path / "study.yaml"), may_pool=False) == study
    assert not caplog.text
