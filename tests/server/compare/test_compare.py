"""A comparison's plan, tuning and statistics. tests/e2e/test_comparing.py runs the command."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier

from flame_common.data.schema import Number, Schema
from flame_common.data.splits import NO_PART, Part
from flame_common.errors import FlameError
from flame_common.study.file import load_study
from flame_common.study.network_catalogue import KELM_VARIANTS, network_names
from flame_server.compare import catalogue
from flame_server.compare.catalogue import CLASSICAL
from flame_server.compare.classical import folds_of, train_classical
from flame_server.compare.comparison import compare
from flame_server.compare.jobs import Assignment
from flame_server.compare.plan import choose, seeds_of, tables_for
from flame_server.compare.rows import LabelledRows, parts_of, read_cohorts
from flame_server.compare.significance import holm, pairwise_tests
from flame_server.compare.workers import Workers
from flame_server.simulation.staging import stage
from support.commands import wait_for
from support.tables import STAGES, patients, save

CONFIGS = Path(__file__).parents[3] / "configs"


def planned(models, study=None, **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    study = load_study(study, {"compare.models": models, **settings} if models else settings)
    return tables_for(choose(study), study)


def arms_of(tables):
    return {arm.name: arm for arms in tables.values() for arm in arms}


def trainings(tables):
    return {job.identity for arm in arms_of(tables).values() for job in arm.jobs.values()}


def test_the_default_has_flame_and_gets_its_members_for_nothing():
    arms = arms_of(planned(None))
    assert list(arms["flame"].jobs) == ["network", "trees", "linear", "additive"]
    assert {name for name, arm in arms.items() if arm.trained_on == "pooled"} == {
        "logistic-regression",
        "random-forest",
        "lightgbm",
    }
    assert len(arms) == 8 and len(trainings({"models": arms.values()})) == 7


def test_everything_trains_each_member_once():
    tables = planned("all")
    assert len(CLASSICAL) == 17
    assert {arm.name for arm in tables["models"]} >= {*CLASSICAL, *network_names(), "flame"}
    assert [arm.name for arm in tables["ablation"]] == list(KELM_VARIANTS)
    singles, strategies, alphas = len(CLASSICAL) + len(network_names()) + 3, 3 + 1, 3 * 4
    assert len(trainings(tables)) == singles + strategies + alphas


def test_only_what_a_setting_touches_is_trained_again():
    before = trainings(planned("flame,knn"))
    for setting, again in [("trees__depth", 1), ("network__rounds", 1), ("fusion__elites", 0)]:
        assert len(trainings(planned("flame,knn", **{setting: 3})) - before) == again
    assert not trainings(planned("flame,knn", seed=1)) & before


def test_each_strategy_gets_an_optimiser_and_a_momentum_that_suit_it():
    arms = arms_of(planned("strategies", network__optimiser="adam", network__learning_rate=1e-3))
    networks = {name: arm.jobs["network"].study.network for name, arm in arms.items()}
    for network in networks.values():
        network.check(private=False)
    assert networks["flame@fedprox"].optimiser == "adam"
    assert networks["stepnet@fednova"].learning_rate is None
    assert (
        networks["flame@scaffold"].server_momentum == 0 < networks["flame@fedavg"].server_momentum
    )


def test_the_papers_studies_plan_their_tables():
    tables = planned(None, CONFIGS / "flame-paper.yaml")
    assert set(tables) == {"models", "hybrids", "stability", "strategies"}
    arms = arms_of(tables)
    assert sum(arm.family == "network" for arm in tables["models"]) == 11
    assert {arm.trained_on for arm in arms.values()} == {"pooled"}  # as is the paper's warm start
    pooled, federated = (arms[name].jobs["network"] for name in ("dnn5", "dnn5@fednova"))
    assert pooled.pooled and pooled.study.network.optimiser == "adam"
    assert not federated.pooled and federated.study.network.local_epochs == 5
    tables = planned(None, CONFIGS / "kelm-paper.yaml")
    assert (len(tables["models"]), len(tables["ablation"])) == (9, 7)


def test_names_are_forgiving_and_seeds_follow_the_selection():
    study = load_study(None, {"compare.models": " LightGBM, logistic_regression,lightgbm"})
    assert choose(study) == ["lightgbm", "logistic-regression"]
    assert seeds_of(study) == range(3)
    assert seeds_of(load_study(None, {"compare.models": "all", "seed": 4})) == range(4, 5)
    assert "alpha" not in planned("all", site_column="hospital")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare.models": "lightgmb"}, "Did you mean 'lightgbm'"),
        ({"compare.models": "alpha", "site_column": "sex"}, "no --site-column"),
        ({"compare.seeds": 0}, "compare.seeds"),
        ({"compare.models": "strategies", "compare.pooled_network.round": "3"}, "'rounds'"),
        ({"privacy.epsilon": 3}, "cannot cover a comparison"),
        ({"split.test": 0}, "no test rows"),
        ({"target": "stag"}, "Did you mean 'stage'"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(tmp_path, settings, message):
    study = {"data": save(tmp_path, patients(60)), "target": "stage", **settings}
    with pytest.raises(FlameError, match=message):
        compare(None, study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    with pytest.raises(FlameError, match="holds no comparison"):
        compare(None, {"data": save(tmp_path, patients(60)), "target": "stage"}, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["hospital-1.csv"]


def test_a_missing_extra_has_a_remedy(monkeypatch):
    monkeypatch.setattr(catalogue, "find_spec", lambda _: None)
    remedies = {name: model.remedy for name, model in CLASSICAL.items() if model.remedy}
    assert set(remedies) == {"xgboost", "xgboost-linear", "catboost"}
    assert all(".[compare]" in remedy for remedy in remedies.values())


def rows_of(folder, *tables, **settings):
    given = {"data": save(folder, *tables), "target": "stage", "split.test": 0.2}
    study = load_study(None, given | settings)
    staged = stage(study, folder)
    cohorts = read_cohorts(staged.study)
    return LabelledRows(cohorts, STAGES, parts_of(cohorts, staged.split()))


def test_held_out_hospitals_take_the_test_rows_place(tmp_path):
    tables = patients(60), patients(40, 1), patients(50, 2)
    rows = rows_of(tmp_path, *tables, **{"split.held_out": "hospital-2"})
    assert np.flatnonzero(rows.parts == Part.TEST).tolist() == list(range(60, 100))
    assert (rows.parts[:60] == NO_PART).any() and len(set(rows.patients)) == 150


def test_tuning_equals_scikit_learns_and_never_sees_a_test_label(tmp_path):
    rows = rows_of(tmp_path, patients(200))
    features = (Number(name="score", median=25, mean=25, scale=4),)
    features += (Number(name="age", median=75, mean=75, scale=12),)
    schema, known = Schema(classes=STAGES, features=features), rows.parts != Part.TEST
    trained = train_classical("knn", rows, schema, 0)

    inputs, labels = rows.encoded(schema, schema.network_inputs).astype(float), rows.labels[known]
    folds = PredefinedSplit(folds_of(labels, rows.patients[known], 0))
    search = GridSearchCV(KNeighborsClassifier(), CLASSICAL["knn"].grid, scoring="f1_macro")
    search.set_params(cv=folds).fit(inputs[known], labels)
    assert folds.get_n_splits() == 5 and trained.facts["tuned"] == search.best_params_
    assert np.allclose(trained.probabilities["test"], search.predict_proba(inputs[~known]))

    rows.labels[~known] = 0
    again = train_classical("knn", rows, schema, 0)
    assert np.array_equal(again.probabilities["test"], trained.probabilities["test"])


def test_every_classical_model_learns_without_torch():
    script = """
import sys
import numpy as np
import flame_server.compare.worker
from flame_server.compare.catalogue import CLASSICAL
from flame_server.compare.classical import _probabilities, build

labels = np.arange(150) % 3
inputs = np.eye(3)[labels] * 3 + np.random.default_rng(0).normal(0, 0.5, (150, 3))
for name, model in CLASSICAL.items():
    if not model.remedy:
        estimator = build(name, {key: values[-1] for key, values in model.grid.items()}, 0)
        found = _probabilities(estimator.fit(inputs[:120], labels[:120]), inputs[120:])
        assert np.allclose(found.sum(axis=1), 1, atol=1e-4), name
        assert (found.argmax(axis=1) == labels[120:]).mean() > 0.9, name
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@given(st.integers(0, 1000))
def test_folds_keep_patients_together_and_classes_even(seed):
    people = np.random.default_rng(seed).integers(0, 60, 200) * 7
    folds = folds_of(people % 2, people, seed)
    assert all(len(set(folds[people == person])) == 1 for person in people)
    for label in (0, 1):
        sizes = [len(set(people[(folds == fold) & (people % 2 == label)])) for fold in range(5)]
        assert max(sizes) - min(sizes) <= 1


@given(st.lists(st.floats(0, 1), max_size=12), st.floats(0.001, 0.9))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values, level):
    rejected = 0
    for rank, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - rank) > level:
            break
        rejected += 1
    adjusted = holm(p_values)[np.argsort(p_values)]
    assert (adjusted <= level).tolist() == [rank < rejected for rank in range(len(p_values))]


def test_mcnemar_is_exact_and_more_seeds_of_the_same_patients_prove_nothing_more():
    rng = np.random.default_rng(0)
    right = {
        name: rng.random(200) < share for name, share in zip("abc", (0.9, 0.8, 0.8), strict=True)
    }
    once = pairwise_tests(np.arange(200), right)
    wins, losses = (right["a"] & ~right["b"]).sum(), (right["b"] & ~right["a"]).sum()
    assert len(once) == 3 and once["p"][0] == pytest.approx(binomtest(wins, wins + losses).pvalue)
    assert once["p_holm"].min() == pytest.approx(3 * once["p"].min())
    thrice = {name: np.tile(own, 3) for name, own in right.items()}
    assert pairwise_tests(np.tile(np.arange(200), 3), thrice).equals(once)


def test_a_killed_process_fails_its_job_with_a_reason(tmp_path):
    def kill():
        children = psutil.Process().children
        wait_for(lambda: [c for c in children() if "classical" in c.cmdline()])[0].kill()

    job = arms_of(planned("knn"))["knn"].jobs["trees"]
    threading.Thread(target=kill).start()
    with Workers(1) as workers:
        [(_, failure)] = workers.run(
            [Assignment(job=job, parts=(), result=str(tmp_path / "knn"), preprocessing="")]
        )
    assert "signal 9" in failure
