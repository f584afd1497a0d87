"""Each strategy, through the real apps, against its paper's equations in plain torch."""

import copy

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from flwr.app import Array, ArrayRecord, Message

from flame_client.answers import network as training
from flame_common.errors import FlameError
from flame_common.members.network import training as network_training
from flame_common.members.network.defaults import resolve_network
from flame_common.members.network.mdl_cuts import find_thresholds
from flame_common.members.network.strategies import STRATEGIES
from flame_common.model import load_model
from flame_common.networks import build_network
from flame_common.networks.base import FlatNetwork, Network
from flame_common.protocol.requests import Setup
from flame_common.study.file import load_study
from flame_common.tables import clean_frame
from flame_server.federation.federation import Federation
from flame_server.preprocessing import prepare
from flame_server.storage.folder import RunFolder
from support.local import kind_of, model_files, round_of, rounds_of, study_on
from support.tables import patients

ALL = list(STRATEGIES)
PLAIN = {
    "privacy__cell_noise": 0,
    "trees__mode": "none",
    "split__test": 0,
    "split__validation": 0,
    "network__dropout": 0,
    "network__class_weights": "none",
    "network__server_momentum": 0,
    "network__weight_decay": 0,
    "network__clip_norm": 0,
}
SITES = [patients(16, seed=1), patients(48, seed=2), patients(96, seed=3)]


def weights_of(run):
    return safetensors.numpy.load(model_files(run.folder)["network.safetensors"])


def by_hand(strategy, run, rounds, lr, momentum, mu, server_momentum):
    """With batches of 16 the three sites take 1, 3 and 6 steps a round."""
    model = load_model(run)
    schema = model.manifest.inputs
    module = copy.deepcopy(build_network(model.manifest.architecture, schema).module)
    module = module.cpu().double()
    x = torch.nn.utils.parameters_to_vector(module.parameters()).detach()
    velocity, c, own = 0 * x, 0 * x, [0 * x for _ in SITES]
    shares = np.array([len(site) for site in SITES]) / sum(map(len, SITES))
    for number in range(1, rounds + 1):
        moves, strides, new_own = [], [], []
        for site, c_i in zip(SITES, own, strict=True):
            inputs = torch.tensor(schema.network_inputs(clean_frame(site).frame, "")).double()
            labels = torch.tensor([schema.classes.index(label) for label in site["stage"]])
            rng = np.random.default_rng([0, number, len(site)])
            rng.integers(2**63)
            y, v, gradients = x.clone(), 0 * x, []
            for batch in rng.permutation(len(site)).reshape(-1, 16):
                torch.nn.utils.vector_to_parameters(y.clone(), module.parameters())
                loss = torch.nn.functional.cross_entropy(module(inputs[batch]), labels[batch])
                g = torch.cat([p.ravel() for p in torch.autograd.grad(loss, module.parameters())])
                gradients.append(g)
                g = {"fedprox": g + mu * (y - x), "scaffold": g - c_i + c}.get(strategy, g)
                v = momentum * v + g
                y = y - lr * v
            a = [sum(momentum**k for k in range(left)) for left in range(len(gradients), 0, -1)]
            moves.append(y - x)
            strides.append(sum(a))
            new_own.append(sum(w * g for w, g in zip(a, gradients, strict=True)) / sum(a))
        if strategy == "fednova":
            moves = [m / a * float(shares @ strides) for m, a in zip(moves, strides, strict=True)]
        velocity = server_momentum * velocity + sum(
            p * m for p, m in zip(shares, moves, strict=True)
        )
        x = x + velocity
        c = c + sum(p * (new - old) for p, new, old in zip(shares, new_own, own, strict=True))
        own = new_own
    torch.nn.utils.vector_to_parameters(x, module.parameters())
    return module.state_dict()


@pytest.mark.parametrize("strategy", ALL)
@pytest.mark.parametrize(("momentum", "server_momentum"), [(0, 0), (0.9, 0.5)])
def test_a_strategy_follows_its_equations(tmp_path, strategy, momentum, server_momentum):
    settings = {
        **PLAIN,
        "network__model": "dnn5",  # `by_hand` places no cut-offs
        "network__strategy": strategy,
        "network__momentum": momentum,
        "network__server_momentum": server_momentum,
        "network__learning_rate": 0.002,
        "network__proximal_mu": 20,
        "network__batch_size": 16,
    }
    run = study_on(tmp_path, *SITES, **settings)

    def distance(name):
        expected = by_hand(name, run, 3, 0.002, momentum, 20, server_momentum)
        ours = weights_of(run)
        return sum(
            float(((value.numpy() - ours[key]) ** 2).sum()) for key, value in expected.items()
        )

    # ReLU's kinks make rounding errors jump, so closeness is judged against the nearest rival.
    rival = "fedprox" if strategy == "fedavg" else "fedavg"
    assert distance(strategy) ** 0.5 < 0.05 * distance(rival) ** 0.5


class Bowl(Network):
    """The quadratic ½·h·(w − m)², where a site's rows give its curvature h and its minimum m."""

    def __init__(self):
        super().__init__(d_in=1)
        self.w = torch.nn.Parameter(torch.zeros(1))

    def forward(self, inputs):
        return torch.zeros(len(inputs), 2)

    def write_gradient(self, inputs, targets, rng):
        curvature, minimum = (1.0, -1.0) if inputs[0, 0] < 0 else (4.0, 2.0)
        self.w.grad.copy_(curvature * (self.w - minimum))
        return torch.zeros(())


@pytest.mark.parametrize(("momentum", "clip"), [(0, 0), (0.5, 0), (0.5, 5)])
def test_scaffold_finds_a_quadratics_optimum_where_fedavg_drifts(
    tmp_path, monkeypatch, momentum, clip
):
    for module in (training, network_training):
        monkeypatch.setattr(module, "build_network", lambda *_: FlatNetwork(Bowl()))
    # The sign of x tells the bowl which site it is at.
    sites = [
        pd.DataFrame({"x": [x, 1.5 * x] * n, "stage": ["a", "b"] * n})
        for x, n in ((-1, 15), (1, 5))
    ]
    optimum = (0.75 * 1 * -1 + 0.25 * 4 * 2) / (0.75 * 1 + 0.25 * 4)

    def reached(strategy):
        settings = {
            **PLAIN,
            "network__strategy": strategy,
            "network__rounds": 40,
            "network__batch_size": 2,
            "network__learning_rate": 0.03,
            "network__momentum": momentum,
            "network__clip_norm": clip * 1.2,
        }
        return weights_of(study_on(tmp_path / strategy, *sites, **settings))["w"].item()

    assert reached("scaffold") == pytest.approx(optimum, abs=1e-3)
    assert abs(reached("fedavg") - optimum) > 0.1


def test_fednova_is_fedavg_when_steps_are_equal(tmp_path):
    sites = [patients(64, seed=1), patients(64, seed=2)]
    fedavg, fednova = (
        weights_of(
            study_on(tmp_path / name, *sites, **PLAIN, network__strategy=name, network__rounds=1)
        )
        for name in ("fedavg", "fednova")
    )
    for name in fedavg:
        np.testing.assert_allclose(fednova[name], fedavg[name], atol=1e-6)


@pytest.mark.parametrize("strategy", ALL)
def test_batch_norm_statistics_are_averaged_and_never_stepped(tmp_path, strategy):
    settings = {**PLAIN, "network__server_momentum": 0.9, "network__learning_rate": 1e-9}
    settings["network__model"] = "dnn5"  # whose first layer takes the inputs as they are
    run = study_on(
        tmp_path, *SITES, **settings, network__norm="batch", network__strategy=strategy,
        network__rounds=2, network__batch_size=200,
    )  # fmt: skip
    saved, schema = weights_of(run), load_model(run).manifest.inputs
    pooled = schema.network_inputs(clean_frame(pd.concat(SITES)).frame, "")
    mean = (pooled @ saved["linears.0.weight"].T + saved["linears.0.bias"]).mean(axis=0)
    np.testing.assert_allclose(saved["norms.0.running_mean"], (1 - 0.9**2) * mean, atol=1e-5)
    assert saved["norms.0.num_batches_tracked"].dtype == np.int64


def test_flowers_own_loop_can_drive_a_strategy(tmp_path):
    results = []

    def flowers_loop(grid, config):
        study = load_study(RunFolder(tmp_path / "flower" / "run").study)
        federation = Federation(grid, study.federation, Setup(run="0" * 32, cohort=study.cohort))
        federation.gather(config["sites"])
        prepared = prepare(federation, study)
        network = build_network(study.network, prepared.inputs)
        # The cut-offs are placed before any round, whichever loop runs the rounds.
        thresholds = find_thresholds(federation.sum, sum(prepared.rows["train"]), 0)
        network.module.cut_offs.place(thresholds)
        strategy = STRATEGIES["scaffold"](
            resolve_network(study.network, 160),
            prepared.rows["train"],
            network.n_parameters,
        )
        strategy.federation, state = federation, strategy.initial_state(network.read())
        result = strategy.start(grid, ArrayRecord({n: Array(a) for n, a in state.items()}), 3)
        network.write(result.arrays["weights"].numpy())
        results.append(network.named_arrays())

    settings = {**PLAIN, "network__strategy": "scaffold"}
    study_on(tmp_path / "flower", *SITES, body=flowers_loop, **settings)
    for name, value in weights_of(study_on(tmp_path / "ours", *SITES, **settings)).items():
        assert np.array_equal(value, results[0][name])


def poison(monkeypatch, when, value=np.nan):
    """Make training end in `value` at the sites and rounds for which `when(site, round)` holds."""
    real = training.train

    def intercept(site, message, answer):
        def broken(network, *arguments, **options):
            trained = real(network, *arguments, **options)
            network.parameters[0] = value
            return trained

        bad = message.metadata.message_type == "train" and when(site, round_of(message))
        monkeypatch.setattr(training, "train", broken if bad else real)
        reply = answer()
        assert isinstance(reply, Message)
        return reply

    return intercept


@pytest.mark.parametrize("strategy", ["fedavg", "scaffold"])
def test_a_site_withholds_a_nan_update_and_is_named(tmp_path, monkeypatch, strategy):
    intercept = poison(monkeypatch, lambda site, number: (site, number) == (2, 2))
    tables = [patients(100, seed) for seed in range(4)]
    run = study_on(
        tmp_path, *tables, intercept=intercept, trees__mode="none", network__strategy=strategy
    )
    assert [line["sites"] for line in rounds_of(run.folder)] == [4, 3, 4]
    assert "diverged" in rounds_of(run.folder)[1]["missing"]["hospital-2"]
    assert all(np.isfinite(value).all() for value in weights_of(run).values())


def test_divergence_everywhere_fails_clearly_and_keeps_the_last_model(tmp_path, monkeypatch):
    intercept = poison(monkeypatch, lambda site, number: number == 3)
    with pytest.raises(FlameError, match=r"diverged.*learning_rate"):
        study_on(tmp_path, patients(), intercept=intercept)
    assert np.isfinite(load_model(tmp_path / "run").predict_proba(patients(5))).all()


def test_divergence_is_named_under_cross_validation_too(tmp_path, monkeypatch):
    kinds, poisoned = set(), poison(monkeypatch, lambda site, number: True, value=1e15)

    def record(site, message, answer):
        kinds.add(kind_of(message))
        return poisoned(site, message, answer)

    with pytest.raises(FlameError, match=r"diverged.*learning_rate"):
        study_on(tmp_path, patients(), intercept=record, split__test=None, trees__mode="none")
    assert "Together" in kinds and "Train" not in kinds


def test_early_stopping_keeps_the_best_round(tmp_path):
    settings = {"trees__mode": "none", "network__patience": 3, "fusion__refit": False}
    settings["privacy__cell_noise"] = 0  # a study with other settings draws other noise
    run = study_on(tmp_path / "a", patients(), network__rounds=200, **settings)
    scores = [line["validation"]["macro_f1"] for line in rounds_of(run.folder)][1:]
    kept = run.metrics["network"]["kept_round"]
    assert len(scores) < 100
    assert kept > len(scores) or scores[kept - 1] == max(scores)
    again = study_on(
        tmp_path / "b", patients(), network__rounds=kept, network__keep="last", **settings
    )
    assert model_files(again.folder) == model_files(run.folder)
