import numpy as np
import pandas as pd
import pytest

from flame_common.data.schema import Number
from flame_common.explanation import Explainer, explainer, student
from flame_common.explanation.distillation import distilled
from flame_common.explanation.links import LINKS
from flame_common.explanation.shapley import Game, SamplingPlan, solver
from flame_common.model import Model
from support.models import random_model

N_FEATURES = 6
EXACT = SamplingPlan.within(2048, N_FEATURES, 32)
BACKGROUND, PATIENTS = np.split(
    np.random.default_rng(0).normal(size=(232, N_FEATURES)).astype(np.float32), [32]
)


@pytest.fixture(autouse=True)
def brief_learning(monkeypatch):
    monkeypatch.setattr(student, "_UPDATES", 500)


def risk(rows):
    """Two sharp cut-offs that count only together, a slope, and a missing value that matters."""
    both = (rows[:, 0] > 0.3) & (rows[:, 1] < 0.5)
    return 1 / (1 + np.exp(2 - 4.0 * both - rows[:, 2] - 2 * np.isnan(rows[:, 3])))


def game_of(predict, kind="classes"):
    return Game(predict, BACKGROUND, np.arange(N_FEATURES), N_FEATURES, LINKS[kind])


@pytest.mark.parametrize(
    ("kind", "unit", "predict"),
    [
        ("classes", 1, lambda rows: np.stack([1 - risk(rows), risk(rows)], axis=1)),
        ("survival", 1, lambda rows: np.stack([risk(rows) / 2, risk(rows)], axis=1)),
        ("continuous", 300, lambda rows: 5000 + 300 * risk(rows)[:, None]),
    ],
)
def test_a_students_values_are_near_the_exact_ones_and_add_up_alike(kind, unit, predict):
    game, patients = game_of(predict, kind), PATIENTS.copy()
    patients[::5, 3] = np.nan
    exact, found = (
        solver(game, EXACT)(patients),
        distilled(game, patients, 4000, EXACT, EXACT)(patients),
    )
    assert np.abs(exact).max(axis=(1, 2)).mean() > 0.15 * unit
    assert np.abs(found - exact).max(axis=(1, 2)).mean() < 0.015 * unit
    assert found.sum(axis=1) == pytest.approx(exact.sum(axis=1), abs=1e-9 * unit)


def test_a_member_that_cannot_be_imitated_gets_no_student_unless_the_error_is_negligible():
    def erratic(rows):
        return np.sin(40 * rows.sum(axis=1, keepdims=True, dtype=float))

    given = game_of(erratic, "continuous"), PATIENTS, 4000, EXACT, EXACT
    assert distilled(*given) is None
    assert distilled(*given, negligible=0.5) is None
    assert distilled(*given, negligible=1)


def test_a_patient_whom_the_student_misses_is_explained_by_the_member():
    game = game_of(lambda rows: (risk(rows) + 3 * (rows[:, 5] > 50))[:, None], "continuous")
    unusual = PATIENTS[:1].copy()
    unusual[0, 5] = 60
    found = distilled(game, PATIENTS, 4000, EXACT, EXACT)(unusual)
    assert found == pytest.approx(solver(game, EXACT)(unusual))
    assert found[0, 5, 0] == pytest.approx(3)


def test_a_member_that_ignores_its_inputs_gives_values_of_zero():
    game = game_of(lambda rows: np.tile([0.3, 0.7], (len(rows), 1)))
    found = distilled(game, PATIENTS, 4000, EXACT, EXACT)(PATIENTS)
    assert found == pytest.approx(0, abs=1e-5)


def test_only_a_long_table_of_a_slow_network_gets_a_student_and_only_if_asked(monkeypatch):
    features = tuple(Number(name=f"x{n}", median=0, mean=0, scale=1) for n in range(N_FEATURES))
    model = random_model(features, weights={"network": 0.7, "linear": 0.3})
    table, taught = pd.DataFrame(PATIENTS[:40], columns=[f.name for f in features]), []
    monkeypatch.setattr(explainer, "distilled", lambda *a: taught.append(1) or distilled(*a))
    exact = model.explain(table)
    monkeypatch.setattr(
        Model, "seconds_a_row", lambda _, member: 2e-3 if member == "network" else 1e-7
    )
    model.explain(table[:2])
    model.explain(table, effort=4)
    Explainer(model).explain(model.table_of(table), "A site's rows")
    assert not taught
    found = model.explain(table)
    assert taught == [1]
    assert found.base + found.values.sum(axis=1) == pytest.approx(found.probabilities, abs=1e-5)
    assert np.abs(found.values - exact.values).max(axis=(1, 2)).mean() < 0.03
    assert np.array_equal(found.values, model.explain(table).values)
