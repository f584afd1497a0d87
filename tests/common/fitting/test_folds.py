"""Cross-validation, from the sites' folds to the figures."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import confusion_matrix, roc_auc_score

from flame_common.data.folds import folds_at, parts_at, place_evenly, without_thin_parts
from flame_common.data.outcomes import Survival
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.scoring.uncertainty import across_folds, normal_interval
from flame_common.study import Split
from flame_server.preprocessing import folds
from flame_server.run import coordinator
from support.local import kind_of, model_files, study_on
from support.sites import deploy, make_sites, set_policy
from support.tables import STAGES, patients

FOLDED = {"split__test": None, "network__model": "none", "linear__enabled": True}
ALL_MEMBERS = FOLDED | {"network__model": "stepnet"}


@pytest.fixture
def fitted(monkeypatch):
    """The models of the studies that a test runs, with their folds."""
    models, fit_model = [], coordinator.fit_model
    monkeypatch.setattr(
        coordinator, "fit_model", lambda *given: models.append(fit_model(*given)) or models[-1]
    )
    return models


@pytest.mark.parametrize("n_folds", [2, 3, 4, 5, 10])
def test_everyone_is_tested_once_in_stratified_folds(n_folds):
    strata, split = np.repeat([0, 1], [470, 53]), Split(folds=n_folds)
    places = place_evenly(strata, split, seed=n_folds)
    parts = np.array([parts_at(places, split, fold) for fold in range(n_folds)])
    assert ((parts == Part.TEST).sum(axis=0) == 1).all()
    assert np.ptp(np.bincount(folds_at(places[strata == 1]))) <= 1
    for own in (*parts, parts_at(places, split)):
        assert 0.09 < np.mean(own[own != Part.TEST] == Part.VALIDATION) < 0.35
    assert Part.TEST not in parts_at(places, split)


def test_the_figures_are_those_of_each_row_under_its_folds_model(tmp_path, fitted):
    table = patients(500)
    run = study_on(tmp_path, table, classes=STAGES, **FOLDED | {"network__model": "stepnet"})
    (model,), fold = fitted, pd.read_csv(run.folder / "split.csv")["fold"].to_numpy() - 1
    probabilities, predicted = np.zeros((500, 3)), np.zeros(500, object)
    for number, own in enumerate(model.folds):
        probabilities[fold == number] = own.predict_proba(table[fold == number])
        predicted[fold == number] = own.predict(table[fold == number])
    test, labels = run.metrics["test"], table["stage"].map(STAGES.index)
    assert test["rows"] == 500 == sum(map(sum, run.metrics["rows"].values()))
    assert not any(run.metrics["rows"]["test"])
    fused = test["models"]["fused"]
    assert fused["confusion"] == confusion_matrix(table["stage"], predicted, labels=STAGES).tolist()
    exact = roc_auc_score(labels, probabilities, multi_class="ovr")
    assert fused["roc_auc"] == pytest.approx(exact, abs=0.004)
    assert run.model.members == model.members and not run.model.folds


def test_a_folds_labels_decide_nothing_about_its_model(tmp_path, fitted):
    tables = [patients(200, seed) for seed in range(3)]
    settings = FOLDED | {"network__model": "stepnet", "privacy__cell_noise": 0}
    split = pd.read_csv(study_on(tmp_path / "a", *tables, **settings).folder / "split.csv")
    for table, (_, own) in zip(tables, split.groupby("file"), strict=True):
        rows = own["row"][own["fold"] == 3] - 1
        table.loc[rows, "stage"] = table["stage"][rows].sample(frac=1, random_state=0).to_numpy()
    study_on(tmp_path / "b", *tables, **settings)
    same = [a.to_files() == b.to_files() for a, b in zip(*(m.folds for m in fitted), strict=True)]
    assert same == [False, False, True, False, False]


def test_one_id_at_several_hospitals_stays_in_one_fold(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 10)).round(2)).add_prefix("x")
    table = table.assign(patient_id=[f"P{n}" for n in range(300)], stage=rng.choice(2, 300))
    tables = [table.sample(240, random_state=seed) for seed in range(3)]
    run = study_on(tmp_path, *tables, **FOLDED, trees__rounds=40)
    split = pd.read_csv(run.folder / "split.csv")
    assert split.groupby(pd.concat(tables)["patient_id"].to_numpy())["fold"].nunique().max() == 1
    assert run.metrics["test"]["models"]["fused"]["roc_auc"] < 0.6


def test_folds_advance_in_the_same_sums_and_share_what_needs_no_label(tmp_path):
    def sums(folder, **settings):
        kinds = []

        def count(site, message, answer):
            kinds.extend([kind_of(message)] if site == 1 else [])
            return answer()

        study_on(folder, patients(), intercept=count, **FOLDED | settings)
        return kinds

    one, five = sums(tmp_path / "one", split__test=0.2), sums(tmp_path / "five")
    assert len(five) < 1.4 * len(one)
    assert five.count("CountBins") == one.count("CountBins") > 0


def test_a_large_cohort_has_one_split_unless_folds_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(folds, "_MOST_PATIENTS", 300)
    table = patients()
    run = study_on(tmp_path / "auto", table, classes=STAGES, **FOLDED)
    test = table[pd.read_csv(run.folder / "split.csv")["part"] == "test"]
    expected = confusion_matrix(test["stage"], run.model.predict(test), labels=STAGES)
    assert run.metrics["test"]["models"]["fused"]["confusion"] == expected.tolist()
    assert len(test) == pytest.approx(80, abs=3)
    assert study_on(tmp_path / "3", table, split__folds=3, **FOLDED).metrics["test"]["rows"] == 400


def test_a_class_too_small_for_folds_keeps_one_split_and_says_so(tmp_path):
    table = patients()
    table.loc[:11, "stage"] = "rare"
    metrics = study_on(tmp_path, table, **FOLDED).metrics
    assert not metrics["fold_rows"] and metrics["test"]["rows"] < 100
    assert any("one split" in text and "'rare'" in text for text in metrics["warnings"])


def test_each_hospital_is_scored_by_a_model_that_never_saw_it(tmp_path, fitted):
    tables = [patients(150, seed) for seed in range(3)]
    run = study_on(tmp_path, *tables, split__folds="sites", classes=STAGES, **FOLDED)
    predicted = [model.predict(table) for model, table in zip(fitted[0].folds, tables, strict=True)]
    expected = confusion_matrix(pd.concat(tables)["stage"], np.hstack(predicted), labels=STAGES)
    assert run.metrics["test"]["models"]["fused"]["confusion"] == expected.tolist()
    for rows in run.metrics["fold_rows"]:
        assert sum(rows["train"]) + sum(rows["validation"]) == 300


def test_a_site_whose_own_sums_show_keeps_its_few_out_of_them():
    labels, parts = np.repeat([0, 1, 2], [40, 10, 3]), np.resize([0, 0, 0, 0, 1], 53)
    found = without_thin_parts(parts.astype(np.int8), labels, np.arange(53), fewest=5)
    assert (found == np.where(labels == 2, Part.TEST, Part.TRAIN)).all()
    assert (without_thin_parts(parts[:40], labels[:40], np.arange(40), 5) == parts[:40]).all()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"split__test": 0.3}, "Drop them or split.folds"),
        ({"privacy__epsilon": 1, "linear__enabled": False}, "privacy.epsilon keeps one split"),
        ({"trees__mode": "central"}, "pools rows keeps one split"),
    ],
)
def test_folds_that_cannot_be_had_are_refused(tmp_path, settings, words):
    with pytest.raises(FlameError, match=words):
        study_on(tmp_path, patients(), split__folds=5, **FOLDED | settings)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resumed")
    sites = make_sites(folder, [patients(120, seed) for seed in range(3)])
    return sites, folder / "whole", deploy(folder / "whole", sites, **ALL_MEMBERS)


def step_of(message):
    """A kind of request, with what tells a refit, and the folds' sums from the study's own."""
    if kind_of(message) != "Together":
        return kind_of(message)
    request = json.loads(message.content["fields"]["request"])
    is_refit = any(json.loads(own)["refit"] for own in request["fields"].values())
    return f"{request['kind']} in {'refits' if is_refit else 'folds'}"


@pytest.mark.parametrize(
    "stops",
    [
        [("Train in folds", 2)],
        [("Grow in folds", 13)],
        [("Sweep in folds", 1)],
        [("CurveLoss in folds", 2), ("CurveLoss in refits", 2)],
        [("Sweep", 1), ("Decide", 1), ("Score", 1)],  # twice while it settles, and then after
    ],
    ids=lambda stops: stops[0][0],
)
def test_a_resumed_cross_validation_gives_the_same_model_and_figures(
    tmp_path, uninterrupted, stops
):
    sites, folder, whole = uninterrupted

    def crash_at(step, count):
        asked = []

        def crash(site, message, answer):
            asked.extend([step_of(message)] if site == 1 else [])
            if asked.count(step) == count:
                raise KeyboardInterrupt
            return answer()

        return crash

    for stop in stops:
        with pytest.raises(KeyboardInterrupt):
            deploy(tmp_path / "resumed", sites, crash_at(*stop), **ALL_MEMBERS)
    resumed = deploy(tmp_path / "resumed", sites, **ALL_MEMBERS)
    assert all(resumed[key] == whole[key] for key in ("test", "fusion", "trees", "additive"))
    assert model_files(tmp_path / "resumed") == model_files(folder)


def test_the_delivered_trees_are_a_mean_and_its_choices_go_by_the_folds(tmp_path, fitted):
    table, settings = patients(600), {"fusion__recall": {"MCI": 0.9}, "privacy__cell_noise": 0}
    run = study_on(tmp_path, table, classes=STAGES, **FOLDED, **settings)
    (model,), fold = fitted, pd.read_csv(run.folder / "split.csv")["fold"].to_numpy() - 1
    sizes = [own.members["trees"].count(b"Tree=") for own in model.folds]
    assert model.members["trees"].count(b"Tree=") > sum(sizes) > 0
    assert run.metrics["trees"]["averaged"] == 6 and run.metrics["fusion"]["out_of_fold"]
    choices = model.manifest.model_dump(include={"weights", "decision_weights"})
    found = [
        own.with_manifest(**choices).predict(table[(fold == number) & (table["stage"] == "MCI")])
        for number, own in enumerate(model.folds)
    ]
    assert 0.9 <= np.mean(np.hstack(found) == "MCI") < 0.92


def test_a_hospital_is_left_out_in_turn_only_with_its_consent(tmp_path):
    sites = make_sites(tmp_path, [patients(120, seed) for seed in range(3)], allow_site_folds=True)
    assert deploy(tmp_path / "all", sites, split__folds="sites", **FOLDED)["test"]["rows"] == 360
    set_policy(sites[1], release_metrics=True)
    with pytest.raises(FlameError, match=r"site-002: does not allow split\.folds=sites"):
        deploy(tmp_path / "one", sites, split__folds="sites", federation__wait=0, **FOLDED)


def test_folds_by_id_leave_a_survival_models_baseline_that_of_the_whole_cohort():
    outcome = Survival(time="t", ends=(1.0, 2.0))
    shift = outcome.shift_between(np.array([60.0, 40.0]), np.array([50.0, 50.0]))
    assert 1 - 0.6 ** np.exp(shift) == pytest.approx([0.5, 0.5])


def test_a_hospitals_few_cases_are_scored_once_and_learnt_from_never(tmp_path):
    tables = [patients(150, seed) for seed in range(3)]
    tables[0] = tables[0].drop(tables[0].index[tables[0]["stage"] == "AD"][2:])
    metrics = study_on(tmp_path, *tables, split__folds="sites", classes=STAGES, **FOLDED).metrics
    cases = [int((table["stage"] == "AD").sum()) for table in tables]
    assert [rows["test"][2] for rows in metrics["fold_rows"]] == cases
    assert metrics["rows"]["train"][2] + metrics["rows"]["validation"][2] == sum(cases) - 2
    assert metrics["test"]["rows"] == sum(map(len, tables))


@pytest.mark.parametrize("signal", [0, 0.25])
def test_a_cross_validated_interval_covers_although_the_folds_train_each_other(signal):
    rng, covered, fold = np.random.default_rng(0), [], np.arange(200) % 5
    labels = np.arange(200) // 100
    for _ in range(600):
        rows = rng.normal(size=(200, 8)) + signal * labels[:, None]
        learnt = np.array([(labels - 0.5)[fold != k] @ rows[fold != k] for k in range(5)])
        learnt /= np.linalg.norm(learnt, axis=1, keepdims=True)
        scores = (rows * learnt[fold]).sum(axis=1)
        wins = scores[100:, None] > scores[:100]
        plain = normal_interval(wins.mean(), (wins.mean(0).var() + wins.mean(1).var()) / 100)
        truth = norm.cdf(signal * learnt.sum(axis=1).mean() / 2**0.5)
        intervals = plain, across_folds(wins.mean(), plain)
        covered.append([low < truth < high for low, high in intervals])
    plain, widened = np.mean(covered, axis=0)
    assert 0.92 < widened < 0.98 and (signal or plain < 0.9)
