import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from flame_client import app
from flame_client.answers import private
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Site
from flame_common.computations.evaluation import PrivateScore, Score
from flame_common.computations.fusion import Sweep
from flame_common.computations.preprocessing import Census
from flame_common.computations.private import (
    CountClasses,
    Gradient,
    Histograms,
    Levels,
    NameLevels,
    Survey,
)
from flame_common.data.background import background
from flame_common.data.cohort import Cohort
from flame_common.data.manifest import Manifest
from flame_common.data.schema import Category, Number, Schema
from flame_common.errors import FlameError
from flame_common.members.linear.predictor import Linear
from flame_common.members.trees.bins import assume_bins
from flame_common.members.trees.grower import Grower, GrowthPlan
from flame_common.model import Model
from flame_common.networks import build_network
from flame_common.networks.private_gradient import PrivateGradient
from flame_common.protocol.accounting import Release
from flame_common.protocol.requests import Setup
from flame_common.study import Architecture, CohortSettings, TreeSettings
from support.accountants import renyi_epsilon
from support.local import kind_of, model_files, round_of, study_on
from support.networks import numbers
from support.sites import audit_entries, deploy, federate, make_sites
from support.tables import STAGES, patients, save


def test_secret_noise_is_gaussian_and_follows_its_key():
    def draw(key, purpose):
        return SecretRandom(key * 32).normal(purpose, 100_001)

    assert stats.kstest(draw(b"k", "a"), "norm").pvalue > 0.01
    assert np.array_equal(draw(b"k", "a"), draw(b"k", "a"))
    for other in (draw(b"k", "b"), draw(b"j", "a")):
        assert abs(np.corrcoef(draw(b"k", "a"), other)[0, 1]) < 0.02


def test_clipping_equals_a_loop_over_patients_and_skips_a_row_that_overflows():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(20, 6)).astype(np.float32), rng.integers(3, size=20)
    plain, hooked = (
        build_network(Architecture(model="dnn5", dropout=0), numbers(6, 3)) for _ in range(2)
    )
    expected = 0
    for row, label in zip(torch.tensor(inputs, device=plain.device), labels, strict=True):
        loss = -plain.module(row[None]).log_softmax(1)[0, label]
        gradient = torch.cat(
            [g.ravel() for g in torch.autograd.grad(loss, plain.module.parameters())]
        )
        expected += (gradient / gradient.norm().clamp(min=1)).cpu().numpy()
    inputs, labels = np.vstack([inputs, np.full((1, 6), np.inf, np.float32)]), np.append(labels, 0)
    np.testing.assert_allclose(
        PrivateGradient(hooked).clipped_sum(inputs, labels), expected, atol=1e-4
    )


@pytest.fixture(scope="module")
def private_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (reference,) = save(folder / "own", patients(200, 9))
    settings = {"privacy__epsilon": 8, "network__rounds": 10, "trees__reference": reference}
    settings["additive__enabled"] = True
    return study_on(folder, patients(3000), sites=3, **settings)


def test_a_private_run_learns_and_spends_what_it_states(private_run):
    fresh = patients(500, 5)
    assert (private_run.model.predict(fresh) == fresh["stage"]).mean() > 0.65
    features = {feature.name: feature for feature in private_run.model.manifest.inputs.features}
    assert features["volume"].mean == pytest.approx(1.5e6, rel=0.1)
    assert features["smoker"].levels == ("current", "former", "never")

    entries = audit_entries({"state": private_run.folder.parent / "scratch/kits/site-0/state"})
    free = {entry["request"] for entry in entries if "charge" not in entry}
    assert free == {"Hello", "Describe", "Unmask", "Deliver"}
    charges = [entry["charge"] for entry in entries if "charge" in entry]
    for part in range(3):
        releases = Counter(
            Release(c["noise"], c["sample_rate"]) for c in charges if c["part"] == part
        )
        assert 7.8 < renyi_epsilon(releases, 0.75e-6) < 8.1
    assert max(charge["epsilon"] for charge in charges) <= 8


class EvenLuck(SecretRandom):
    """Gives the patients that two tables share the same rows."""

    def uniform(self, purpose, count):
        return np.linspace(0.1, 0.9, count)


class Asked(Exception):
    @classmethod
    def instead(cls, request):
        raise cls(request)


@pytest.mark.parametrize("part", ["train", "validation", "test"])
def test_one_patients_many_odd_visits_move_no_answer_beyond_its_sensitivity(
    tmp_path, private_run, part
):
    model, table = private_run.model, patients(90).assign(part=["train", "validation", "test"] * 30)
    odd = patients(40, 7).assign(patient_id=1, score=1e30, age="unknown", smoker="pipe", part=part)
    schema, split = model.manifest.inputs, {"column": "part", "validation": 0}
    settings = CohortSettings(target="stage", split=split, privacy={"epsilon": 1})
    weights = build_network(Architecture(model="dnn5"), schema).read()
    bins = assume_bins(schema)
    grower = Grower(
        schema, bins, GrowthPlan(TreeSettings(depth=2), (9, 9, 9), 0, 1, 1, private_draws=3)
    )
    with pytest.raises(Asked) as first_round:
        grower.grow(Asked.instead)
    score = PrivateScore.carrying(model, members=("network", "trees"))
    edges = np.tile([0.1, 0.3, 0.6], (3, 3, 1))
    requests = {
        "train": [
            *first_round.value.args,
            Survey(columns=("age", "score", "smoker")),
            CountClasses(),
            Histograms(arrays={"edges": np.tile(np.linspace(0, 100, 13), (3, 1))}),
            Gradient(
                architecture=Architecture(model="dnn5"),
                round=1,
                sample_rate=1,
                arrays={"weights": weights},
            ),
        ],
        "validation": [
            Sweep.carrying(
                model, members=("network", "trees"), candidates=[(0, 1), (0.5, 0.5), (1, 0)]
            )
        ],
        "test": [score.model_copy(update={"arrays": score.arrays | {"edges": edges}})],
    }
    sessions = [
        Site(path, tmp_path).session(Setup(run="0" * 32, cohort=settings, inputs=schema))
        for path in save(tmp_path, table, pd.concat([table, odd]))
    ]
    for request in requests[part]:
        without, added = (private.summands(s, request, EvenLuck(b"")) for s in sessions)
        distance = math.hypot(*(np.linalg.norm(np.ravel(added[k] - without[k])) for k in without))
        assert 0 < distance <= request.sensitivity(schema) * 1.0001


@pytest.mark.parametrize("columns", [slice(None), slice(1, None)], ids=["by id", "by row"])
def test_one_more_patient_moves_nobody_else_between_parts(tmp_path, columns):
    settings, table = (
        CohortSettings(target="stage", privacy={"epsilon": 1}),
        patients().iloc[:, columns],
    )
    whole, fewer = (Cohort.read(path, settings).parts for path in save(tmp_path, table, table[1:]))
    assert np.array_equal(whole[1:], fewer)
    assert np.bincount(whole) / 400 == pytest.approx([0.64, 0.16, 0.2], abs=0.07)


def linear_model(weights):
    number = Number(name="score", median=0, mean=0, scale=1, text_is_gap=True)
    manifest = Manifest(
        **{"target": "stage", "id": None, "synthetic": True, "table": {}},
        inputs=Schema(classes=STAGES, features=(number,)),
        architecture=Architecture(),
        weights={"linear": 1},
    )
    return Model(manifest, {"linear": Linear(weights, np.zeros(3)).to_bytes()})


@pytest.fixture
def federation(tmp_path):
    sites = make_sites(
        tmp_path, [patients(300, n).assign(job=["rare", *["Nurse"] * 299]) for n in range(3)]
    )
    federation = federate(sites, privacy={"epsilon": 3}, split={"test": 0, "validation": 0})
    federation.use_schema(Schema(classes=STAGES, features=()))
    return federation


def test_a_repeated_request_gets_the_same_noise_of_the_stated_size(federation):
    request = Survey(columns=("sex", "smoker", "job") * 3, noise=2)
    totals = [federation.sum(request)["negative"] for _ in range(5)]
    assert all(np.array_equal(total, totals[0]) for total in totals)
    assert totals[0].std() == pytest.approx(2 * 3 * 3**0.5, rel=0.17)


@pytest.mark.parametrize(
    "requests",
    [
        [Census(noise=100)],
        [Score.carrying(linear_model(np.zeros((1, 3))), noise=100)],
        [Survey(columns=("age",), noise=1e-300)],
        [Survey(columns=("age",))],
        [Survey(columns=("age",), noise=0.5)],
        [Survey(columns=(name,), noise=2) for name in ("age", "score")],
    ],
    ids=[
        "not covered",
        "exact scores",
        "next to no noise",
        "no noise",
        "too little noise",
        "too many",
    ],
)
def test_the_site_refuses_what_the_stated_epsilon_does_not_cover(federation, requests):
    federation.use_schema(linear_model(np.zeros((1, 3))).manifest.inputs)
    for request in requests[:-1]:
        federation.sum(request)
    with pytest.raises(FlameError, match="privacy budget"):
        federation.sum(requests[-1])


def test_only_common_levels_are_named_and_only_once(federation):
    answers = federation.collect(NameLevels(columns=("job",), noise=5), Levels)
    assert {answer.levels["job"] for answer in answers.values()} == {("nurse",)}
    with pytest.raises(FlameError, match="privacy budget"):
        federation.collect(NameLevels(columns=("sex",), noise=50), Levels)


def test_the_ledger_outlives_restarts_and_a_resume_costs_nothing(tmp_path, caplog):
    sites = make_sites(tmp_path, [patients(300, n) for n in range(3)], epsilon_budget=7)
    study = {"privacy__epsilon": 3, "classes": STAGES}

    def crash(site, message, answer):
        reply = answer()
        if (site, kind_of(message), round_of(message)) == (3, "Gradient", 2):
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "first", sites, crash, **study)
    for name in ("first", "second"):
        app._gate.cache_clear()
        deploy(tmp_path / name, sites, **study)
    assert model_files(tmp_path / "first") != model_files(tmp_path / "second")  # new noise
    app._gate.cache_clear()
    with pytest.raises(FlameError, match="privacy budget"):
        deploy(tmp_path / "third", sites, **study)
    assert "of the policy's privacy budget of 7 is spent" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [{"trees__mode": "central"}, {"network__norm": "batch"}, {"network__warm_start_epochs": 1}],
)
def test_what_epsilon_cannot_cover_is_refused_with_the_reason(tmp_path, settings):
    with pytest.raises(FlameError, match=r"privacy\.epsilon cannot cover"):
        study_on(tmp_path, patients(), privacy__epsilon=3, **settings)


def test_a_request_that_one_cell_could_fail_is_refused(federation):
    strict = Number(name="age", median=0, mean=0, scale=1)
    federation.use_schema(Schema(classes=STAGES, features=(strict,)))
    with pytest.raises(FlameError, match="could not read the request"):
        federation.sum(Survey(columns=("age",), noise=9))


@pytest.mark.parametrize("seed", range(2))
def test_heavy_noise_does_not_tilt_every_prediction_to_one_class(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(1500, 4))).add_prefix("x")
    table["stage"] = np.where(table["x0"] + rng.normal(size=1500) > 0.5, "ill", "well")
    run = study_on(tmp_path, table, sites=3, seed=seed, privacy__epsilon=1, network__rounds=10)
    counts = np.array(run.metrics["rows"]["train"])
    synthetic = background(run.model.manifest.inputs, 2048)
    shares = run.model.predict_proba(synthetic).mean(axis=0)
    assert shares == pytest.approx(counts / counts.sum(), abs=0.01)
    assert 0.15 < np.mean(run.model.predict(table) == "ill") < 0.7


def test_a_model_that_overflows_on_one_patient_is_still_answered(tmp_path):
    model = linear_model(np.full((1, 3), 1e308))
    schema = model.manifest.inputs
    score = PrivateScore.carrying(model)
    score = score.model_copy(update={"arrays": score.arrays | {"edges": np.zeros((1, 3, 1))}})
    (path,) = save(tmp_path, patients(20).assign(score=[9, *[0] * 19], part="test"))
    cohort = CohortSettings(target="stage", split={"column": "part"}, privacy={"epsilon": 1})
    session = Site(path, tmp_path).session(Setup(run="0" * 32, cohort=cohort, inputs=schema))
    assert private.summands(session, score, EvenLuck(b""))["confusion"].sum() == 19


def test_values_that_are_drawn_by_a_rows_position_are_refused(federation):
    drawn = Category(name="sex", levels=("F", "M"), mode="F", shares=(0.5, 0.5), is_patchy=True)
    federation.use_schema(Schema(classes=STAGES, features=(drawn,)))
    with pytest.raises(FlameError, match="could not read the request"):
        federation.sum(CountClasses(noise=9))


def test_no_other_outcome_can_be_slipped_in_under_epsilon():
    inputs = {"classes": STAGES, "features": (), "scored": {"kind": "continuous"}}
    with pytest.raises(ValueError, match="hold only for classes"):
        Setup(run="0" * 32, cohort={"privacy": {"epsilon": 1}}, inputs=inputs)
