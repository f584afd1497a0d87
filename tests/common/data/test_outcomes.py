"""Each outcome's arithmetic, against closed forms and finite differences."""

import numpy as np
import pandas as pd
import pytest
import torch

from flame_common.data.cohort import Cohort
from flame_common.data.outcomes import Calibration, Classes, Continuous, Observed, Survival
from flame_common.data.schema import Number, Schema
from flame_common.data.sentinels import check_sentinels
from flame_common.errors import FlameError
from flame_common.networks import build_network
from flame_common.study import Architecture, Study
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import validate
from flame_common.study.network_catalogue import network_names

# Constant hazards of 0.1 and 0.05 a year.
COMPETING = Survival(
    time="years",
    competing=("2",),
    horizons=(1, 4, 10),
    ends=(2, 5, 10),
    hazards=((0.2, 0.3, 0.5), (0.1, 0.15, 0.25)),
    censoring=(0.1, 0.2, 3),
)
OUTCOMES = [Classes(classes=("a", "b", "c")), COMPETING, Continuous(mean=5, scale=1)]


def observed(rows=300):
    rng = np.random.default_rng(0)
    return Observed(rng.integers(3, size=rows), np.append(rng.uniform(0, 12, rows - 1), 0))


@pytest.mark.parametrize("outcome", OUTCOMES, ids=lambda outcome: outcome.kind)
def test_derivatives_are_those_of_the_loss_and_are_bounded(outcome):
    targets = outcome.targets(observed())
    scores = np.random.default_rng(1).normal(0, 3, (300, outcome.n_scores))
    gradients = outcome.gradients(outcome.outputs(scores), targets)
    curvatures = outcome.curvatures(outcome.outputs(scores), targets)
    for at, step in enumerate(1e-4 * np.eye(outcome.n_scores)):
        up, same, down = (
            outcome.losses(outcome.outputs(scores + sign * step), targets) for sign in (1, 0, -1)
        )
        assert gradients[:, at] == pytest.approx((up - down) / 2e-4, abs=1e-6)
        is_smooth = np.abs(gradients[:, at]) < 0.999
        second = (up - 2 * same + down) / 1e-8
        assert curvatures[is_smooth, at] == pytest.approx(second[is_smooth], abs=1e-4)
    assert np.abs(gradients).max() <= 1
    assert curvatures.max() <= outcome.max_curvature
    errors = outcome.errors(outcome.predictions(outcome.outputs(scores), None), observed(), 1)
    assert np.linalg.norm(errors, axis=1).max() <= 2**0.5 + 1e-9


def test_risks_are_cumulative_incidences():
    scores = np.log([[1, 1], [3, 1], [1, 4]])
    event, other = (np.exp(scores) * [0.1, 0.05]).T[..., None]
    expected = event / (event + other) * (1 - np.exp(-(event + other) * COMPETING.horizons))
    assert COMPETING.predictions(scores, None) == pytest.approx(expected)
    halved = Calibration(slope=0.5, offsets=(0,) * 6)
    assert COMPETING.predictions(2 * scores, halved) == pytest.approx(expected)


def test_an_event_after_the_last_interval_counts_as_censored_there():
    late, censored = (Observed(np.array([k]), np.array([t])) for k, t in ((1, 11.0), (0, 10.0)))
    assert np.array_equal(COMPETING.targets(late), COMPETING.targets(censored))
    assert not COMPETING.life_table(late)[0].any()


@pytest.mark.parametrize("model", [name for name in network_names() if "kelm" not in name])
def test_every_network_follows_the_outcomes_gradient(model):
    features = tuple(Number(name=name, median=0, mean=0, scale=1) for name in "abcd")
    schema = Schema(classes=("censored", "event", "competing"), features=features, scored=COMPETING)
    network = build_network(Architecture(model=model, dropout=0), schema)
    inputs = np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32)
    targets = COMPETING.targets(observed(16))
    before = COMPETING.losses(network.scores(inputs), targets).mean()
    given = torch.from_numpy(inputs), torch.from_numpy(targets).float()
    loss = network.module.write_gradient(*given, np.random.default_rng(0))
    assert float(loss) == pytest.approx(before, abs=0.02)
    slope = float(network.gradient.norm())
    network.parameters -= 1e-3 * network.gradient / slope
    fall = before - COMPETING.losses(network.scores(inputs), targets).mean()
    assert fall == pytest.approx(1e-3 * slope, rel=0.2)


def read(settings, **columns):
    study = resolve_defaults(validate(Study, {"target": "y", **settings}, ""), may_pool=True)
    table = pd.DataFrame({"age": 70.0, **columns}).astype({"y": "str"})
    cohort = Cohort.of("t.csv", study.cohort, table)
    cohort.check()
    check_sentinels(cohort, ())
    return cohort


def test_the_kind_follows_from_the_flags_and_the_target():
    assert read({}, y=range(12)).outcome_kind == "classes"
    assert read({}, y=range(13)).outcome_kind == "continuous"
    assert read({"outcome.kind": "classes"}, y=range(13)).outcome_kind == "classes"
    assert read({"outcome.kind": "continuous"}, y=range(3)).values.tolist() == [0, 1, 2]


def test_a_row_with_no_time_is_left_out_and_the_time_is_no_feature():
    settings = {"outcome.time": "t", "outcome.competing": "died"}
    cohort = read(settings, y=["yes", "No", "died", "yes"], t=[0, 2.5, 3, np.nan])
    assert cohort.labels.tolist() == ["event", "censored", "competing"]
    assert (cohort.values.tolist(), cohort.unlabelled) == ([0, 2.5, 3], 1)
    assert list(cohort.kinds) == ["age"]


TIMED = {"outcome.time": "t"}
VISITS = {"id": "patient", "visits": {"time": "year", "unit": "years"}, **TIMED}
ROWS = {"y": [0, 1], "t": [1.0, 2.0]}


@pytest.mark.parametrize(
    ("settings", "columns", "said"),
    [
        (TIMED, {**ROWS, "t": [1, -2.0]}, "'t' in t.csv has '-2' in data row 2"),
        (TIMED, {**ROWS, "t": ["2020-01-01", "2021-01-01"]}, "A time is a number"),
        (TIMED, {**ROWS, "t": np.nan}, "no row with both"),
        (TIMED, {**ROWS, "y": [1, 2]}, "has '2' in data row 2.*outcome.event"),
        (TIMED, {"y": [0, 1]}, "no column 't'"),
        ({**TIMED, "features": ["age", "t"]}, ROWS, "cannot also be"),
        ({**TIMED, "privacy.epsilon": 1}, ROWS, "privacy.epsilon covers only classes"),
        ({**TIMED, "trees.mode": "central"}, ROWS, "only for classes"),
        ({**TIMED, "outcome.competing": 1}, ROWS, "both the event and a competing"),
        ({"outcome.horizons": 5}, ROWS, "--time"),
        ({}, {"y": [*range(20), "refused"]}, "has 'refused' in data row 21"),
        ({}, {"y": [*range(30)] * 4 + [999] * 6}, "999"),
        (VISITS, {**ROWS, "patient": "a", "year": [0.0, 1.0]}, "several visits"),
    ],
)
def test_a_mistake_is_named(settings, columns, said):
    with pytest.raises(FlameError, match=said):
        read(settings, **columns)
