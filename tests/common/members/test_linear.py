"""The linear member against scikit-learn and a two-by-two table."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from flame_client import answers
from flame_client.site.rows import Rows, SiteTable
from flame_client.site.session import Session
from flame_common.computations.linear import LinearLoss
from flame_common.data.schema import Number, Schema
from flame_common.data.splits import Part
from flame_common.errors import RepeatError
from flame_common.members.base import Task
from flame_common.members.linear.fitting import converge, plain_design, search_penalty
from flame_common.protocol.requests import MAX_LOSS, Setup
from flame_common.study import CohortSettings, Study
from support.local import kind_of, study_on
from support.tables import patients

LINEAR_ALONE = {"network__model": "none", "trees__mode": "none", "linear__enabled": True}


class OneSite:
    """Sums over rows held in one place, with the gate's noise. The last `validation` validate."""

    def __init__(self, inputs, labels, validation=0, *, noisy=True, n_classes=None, leaves_at=None):
        table = pd.DataFrame(inputs.astype(np.float64)).add_prefix("x")
        features = [
            Number(name=name, median=0, mean=0, scale=1, limits=(values.min(), values.max()))
            for name, values in table.items()
        ]
        classes = [str(label) for label in range(n_classes or labels.max() + 1)]
        schema = Schema(classes=classes, features=features)
        setup = Setup(run="0" * 32, cohort=CohortSettings(target="y"), inputs=schema)
        self.setup = setup if noisy else setup.without_noise()
        self.session, cut = Session(None, self.setup, None), len(labels) - validation
        for part, rows in ((Part.TRAIN, slice(cut)), (Part.VALIDATION, slice(cut, None))):
            places = np.arange(len(labels))[rows]
            self.session._rows[part] = Rows(
                SiteTable(table, self.setup, "one site"), places, labels[rows], places
            )
        self.counts = np.bincount(labels[:cut], minlength=len(classes))
        self.asked, self.leaves_at, self.random = [], leaves_at, np.random.default_rng(0)

    def ask(self, request):
        if len(self.asked) == self.leaves_at:
            raise RepeatError("A site has left.")
        self.asked.append(request)
        request.check(self.setup.inputs)
        answer = answers.summands(request, self.session)
        return {
            name: answer[name] + self.setup.noise(summand) * self.random.normal(size=summand.shape)
            for name, summand in request.summands(self.setup.inputs).items()
        }

    def task(self, penalty):
        study = Study(linear={"penalty": penalty})
        return Task(self.ask, self.setup, study, {"train": self.counts, "validation": self.counts})

    def search(self, penalty=None):
        return search_penalty(task := self.task(penalty), plain_design(task))

    def fit(self, penalty=None):
        return converge(task := self.task(penalty), plain_design(task), *self.search(penalty))


def synthetic(n_rows, n_inputs, n_classes=2):
    """Correlated inputs, and labels drawn from a logistic model of them."""
    random = np.random.default_rng(1)
    inputs = 0.8 * random.normal(size=(n_rows, n_inputs)) + 0.6 * random.normal(size=(n_rows, 1))
    scores = inputs @ random.normal(size=(n_inputs, n_classes)) / np.sqrt(n_inputs)
    return inputs, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def separated():
    inputs, _ = synthetic(200, 5)
    return inputs, (inputs[:, 0] > 0).astype(int)


def collinear():
    inputs, labels = synthetic(300, 3)
    return np.c_[inputs[:, 1:], np.eye(3)[np.digitize(inputs[:, 0], [-0.5, 0.5])]], labels


def mislabelled_outlier():
    """Its loss is beyond `MAX_LOSS`, so the loss that is sent is not the one that is minimised."""
    inputs, labels = separated()
    inputs[0, 0], labels[0] = 8, 0
    return inputs, labels


HARD_TABLES = {
    "wide": (synthetic(100, 300), 10),
    "50 classes": (synthetic(1000, 6, 50), 1),
    "separated": (separated(), 0.1),
    "collinear": (collinear(), 1e-3),
    "outlier": (mislabelled_outlier(), 1),
}


def optimum(inputs, labels, penalty):
    return LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=2000).fit(inputs, labels)


@pytest.mark.parametrize(("noisy", "error"), [(False, 0.001), (True, 0.02)])
@pytest.mark.parametrize("name", HARD_TABLES)
def test_hard_tables_reach_scikit_learns_optimum(name, noisy, error):
    (inputs, labels), penalty = HARD_TABLES[name]
    site = OneSite(inputs, labels, len(labels) // 5, noisy=noisy)
    found = site.fit(penalty).probabilities(inputs)
    expected = optimum(inputs, labels, penalty).predict_proba(inputs)
    total_variation = np.abs(found - expected).sum(axis=1) / 2
    assert total_variation.mean() < error
    assert len(site.asked) <= 20 or not noisy


def test_a_few_noisy_sums_come_within_a_fraction_of_a_standard_error():
    inputs, labels = synthetic(1000, 20)
    site = OneSite(inputs, labels, 200)
    found = np.diff(site.fit(1).weights)[:, 0]
    expected = optimum(inputs, labels, 1)
    design = np.c_[inputs, np.ones(1000)]
    information = design.T * expected.predict_proba(inputs).prod(axis=1) @ design
    errors = np.sqrt(np.diag(np.linalg.inv(information)))[:-1]
    assert np.abs((found - expected.coef_[0]) / errors).max() < 0.1
    assert len(site.asked) <= 10


@pytest.mark.parametrize("noisy", [False, True])
def test_a_class_with_no_training_rows_is_never_predicted(noisy):
    inputs, labels = synthetic(300, 4)
    found = OneSite(inputs, labels, 60, noisy=noisy, n_classes=3).fit(10).probabilities(inputs)
    assert found[:, 2].max() < 0.01
    # Beside a third class, each of the two is penalised for its own half of the weights.
    assert found[:, :2] == pytest.approx(optimum(inputs, labels, 5).predict_proba(inputs), abs=0.02)


@pytest.mark.parametrize(
    ("n_rows", "n_inputs", "form"),
    [(50, 64, "full"), (300, 80, "diagonal"), (400, 80, "full"), (2100, 401, "diagonal")],
)
def test_the_hessian_is_asked_for_twice_and_in_full_only_where_that_is_safe(n_rows, n_inputs, form):
    site = OneSite(*synthetic(n_rows, n_inputs), n_rows // 5)
    site.fit()
    assert [request.hessian for request in site.asked if request.hessian] == [form, form]


def test_a_refits_hessian_is_the_training_rows_and_a_rows_loss_is_capped():
    inputs, labels = synthetic(50, 3)
    site, weights = OneSite(inputs, labels, 10, noisy=False), np.zeros((4, 2, 2), np.float32)
    weights[-1, 1] = 50, -50
    totals = site.ask(LinearLoss(arrays={"weights": weights}, refit=True, hessian="full"))
    design = np.c_[inputs, np.ones(50)][:40]
    expected = (design.T @ design / 4)[np.triu_indices(4)]
    assert totals["hessian"][0] == pytest.approx(expected, abs=1e-5)
    assert totals["loss"] == pytest.approx([50 * np.log(2), MAX_LOSS * labels.sum()])


@pytest.mark.parametrize("leaves_at", [0, 1, 3])
def test_the_last_sound_weights_are_kept_when_a_site_leaves(leaves_at):
    inputs, labels = synthetic(500, 5)
    found = OneSite(inputs, labels, leaves_at=leaves_at).fit(1).probabilities(inputs)[:, 1]
    expected = optimum(inputs, labels, 1).predict_proba(inputs)[:, 1]
    assert found == pytest.approx(expected if leaves_at > 1 else labels.mean(), abs=0.03)


@pytest.mark.parametrize("stages", [{}, {"MCI": "AD"}], ids=["three classes", "two classes"])
def test_five_sites_fit_scikit_learns_model_of_training_and_validation_rows(tmp_path, stages):
    table = patients(500).replace({"stage": stages})
    run = study_on(tmp_path, table, **LINEAR_ALONE, linear__penalty=4, privacy__cell_noise=0)
    inputs = run.model.inputs("linear", table, "")
    used = pd.read_csv(run.folder / "split.csv")["part"] != "test"
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(inputs[used], table["stage"][used])
    found = run.model.predictor("linear").probabilities(inputs)
    assert found == pytest.approx(expected.predict_proba(inputs), abs=3e-3)


def test_odds_ratios_are_those_of_the_table(tmp_path):
    cells = {
        ("never", "CN"): 240,
        ("never", "MCI"): 60,
        ("=often", "CN"): 50,
        ("=often", "MCI"): 75,
    }
    rows = [cell for cell, count in cells.items() for _ in range(count)]
    table = pd.DataFrame(rows, columns=["smoker", "stage"])
    settings = {**LINEAR_ALONE, "linear__penalty": 1e-3, "split__test": 0}
    doses = table.assign(smoker=np.where(table["smoker"] == "never", 10.5, 12.5))
    (level,), (number,) = (
        pd.read_csv(study_on(tmp_path / name, t, **settings).folder / "odds_ratios.csv").to_dict(
            "records"
        )
        for name, t in {"level": table, "number": doses}.items()
    )
    assert level["per_unit"] == pytest.approx((60 / 240) / (75 / 50), rel=0.01)
    assert (level["input"], level["baseline_level"]) == ("smoker = never", "'=often")
    assert (level["class"], level["against"]) == ("MCI", "CN")
    assert number["per_unit"] == pytest.approx(6**0.5, rel=0.01)


def test_validation_rows_choose_a_strong_penalty_for_noise_and_a_weak_one_for_signal():
    inputs = np.random.default_rng(0).normal(size=(400, 40))
    assert OneSite(inputs, np.arange(400) % 2, 200).search()[1] > 100
    assert OneSite(inputs, (inputs[:, 0] > 0).astype(int), 200).search()[1] == 1
    assert OneSite(inputs, np.arange(400) % 2, noisy=False).search()[1] == pytest.approx(20, abs=3)


def test_the_fit_outlasts_a_site_that_drops_out(tmp_path):
    asked = []

    def drop(site, message, answer):
        asked.extend([1] * (kind_of(message) == "LinearLoss"))
        return None if site == 1 and len(asked) > 12 else answer()

    settings = {**LINEAR_ALONE, "partition__method": "iid", "federation__wait": 0}
    run = study_on(tmp_path, patients(600), intercept=drop, **settings)
    assert run.metrics["test"]["sites"] == 4
    assert run.metrics["test"]["models"]["linear"]["accuracy"] > 0.7
