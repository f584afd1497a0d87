import copy
from functools import partial
from itertools import pairwise, product

import numpy as np
import pytest
import torch

from flame_common.networks import build_network, fused
from flame_common.networks.base import FlatNetwork
from flame_common.networks.by_hand import Dropout
from flame_common.networks.layers import ByteDropout
from flame_common.networks.trainer import step_weight, train
from flame_common.study.network_catalogue import MAX_THRESHOLDS
from support.networks import numbers, training_settings


def rows(count, features=7, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, features)).astype(np.float32), np.arange(count) % classes


def test_the_papers_shape_has_its_parameter_count():
    widths = [370, 256, 256, 128, 128, 64, 5]
    linear = sum((a + 1) * b for a, b in pairwise(widths))
    network = build_network(training_settings(model="dnn5"), numbers(370, 5))
    assert network.n_parameters == linear + 2 * sum(widths[1:-1])


@pytest.mark.parametrize(("settings", "expected"), [({}, 0), ({"norm": "batch"}, 2)])
def test_the_default_network_has_batch_norm_only_if_asked(settings, expected):
    layers = build_network(training_settings(**settings), numbers(7, 3)).module.modules()
    assert sum(isinstance(layer, torch.nn.BatchNorm1d) for layer in layers) == expected


class DrawnDropout(torch.nn.Module):
    """Drops the units that a handwritten gradient would, given a generator in the same state."""

    def __init__(self, share, rng):
        super().__init__()
        self.dropout, self.rng = Dropout(share), rng

    def forward(self, hidden):
        is_kept = self.dropout.draw(hidden.T.shape, self.rng) >= self.dropout.dropped
        return hidden * torch.from_numpy(is_kept.T * self.dropout.scale)


@pytest.mark.parametrize("model", ["stepnet", "dnn5"])
@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("count", [1, 33])
def test_the_handwritten_gradient_is_autograds(model, dropout, count):
    module = build_network(training_settings(model=model, dropout=dropout), numbers(7, 3)).module
    network = FlatNetwork(module.cpu())
    noise = np.random.default_rng(1).normal(0, 0.1, network.n_parameters)
    network.parameters += torch.from_numpy(noise)  # away from gains of one and biases of zero
    features, labels = map(torch.from_numpy, rows(count))
    weights = torch.tensor([0.5, 1.0, 3.0])

    drop = DrawnDropout(dropout, np.random.default_rng(5))
    if model == "stepnet":
        thresholds = np.full((7, MAX_THRESHOLDS), np.nan)
        thresholds[1, :3], thresholds[4, 0] = (-0.5, 0.1, 0.7), 0.2
        module.cut_offs.place(thresholds)
        module.body[3] = module.body[7] = drop
        scores = module(features)
    else:
        hidden = features
        for linear, norm in zip(module.linears, module.norms, strict=True):
            hidden = drop(norm(linear(hidden)).relu())
        scores = module.head(hidden)
    losses = torch.nn.functional.cross_entropy(scores, labels, reduction="none")
    expected_loss = (losses * weights[labels]).mean()
    expected = torch.cat(
        [g.ravel() for g in torch.autograd.grad(expected_loss, module.parameters())]
    )

    network.gradient.fill_(np.nan)
    loss = module.write_gradient(features, weights.diag()[labels], np.random.default_rng(5))
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    torch.testing.assert_close(network.gradient, expected, atol=1e-5, rtol=1e-4)


def test_a_kernel_is_compiled_although_it_cannot_be_cached():
    made = {}
    exec("def double(values): values *= 2", made)  # it has no folder, as if none could be written
    fused._kernel(made["double"])(values := np.ones(3))
    assert values.tolist() == [2, 2, 2]


def test_dropout_drops_its_share_and_keeps_the_mean():
    ones = torch.ones(300_000, 8)
    torch.manual_seed(0)
    for layer in (DrawnDropout(0.3, np.random.default_rng(0)), ByteDropout(0.3)):
        dropped = layer(ones)[:, -1]
        assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.005)
        assert float(dropped.mean()) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("model", "norm", "optimiser"),
    [*product(["stepnet", "dnn5"], ["layer", "batch"], ["sgd"]), ("dnn5", "layer", "adam")],
)
@pytest.mark.parametrize("mu", [0, 2.0])
def test_training_equals_an_ordinary_torch_loop(model, norm, optimiser, mu):
    """With μ the loop has FedProx's squared penalty in its loss, whose gradient is μ(w − w₀)."""
    plainly = {"dropout": 0, "class_weights": "none", "clip_norm": 1, "batch_size": 16}
    settings = training_settings(model=model, norm=norm, optimiser=optimiser, **plainly)
    network = build_network(settings, numbers(7, 3))
    features, labels = rows(48)
    plain = copy.deepcopy(network.module).cpu()
    start = [parameter.detach().clone() for parameter in plain.parameters()]
    kind = {"sgd": partial(torch.optim.SGD, momentum=0.9), "adam": torch.optim.Adam}[optimiser]
    optimiser = kind(plain.parameters(), settings.learning_rate, weight_decay=1e-4)
    for batch in np.split(np.random.default_rng(1).permutation(48), 3):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            plain(torch.tensor(features[batch])), torch.tensor(labels[batch])
        )
        distance = sum(
            ((p - p0) ** 2).sum() for p, p0 in zip(plain.parameters(), start, strict=True)
        )
        (loss + mu / 2 * distance).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimiser.step()

    rng = np.random.default_rng(1)
    train(network, features, labels, [16, 16, 16], settings, epochs=1, rng=rng, proximal_mu=mu)
    for name, value in network.named_arrays().items():
        # Adam's steps are some 1e-3 whatever the gradient, so it magnifies a tiny one's rounding.
        tolerance = 1e-4 if settings.optimiser == "adam" else 2e-5
        np.testing.assert_allclose(value, plain.state_dict()[name], atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("count", "batch_size"), [(289, 32), (1, 32), (5, 1)])
@pytest.mark.parametrize("model", ["stepnet", "dnn5"])
def test_batch_norm_trains_with_a_batch_of_one(model, count, batch_size):
    settings = training_settings(model=model, norm="batch", batch_size=batch_size)
    network = build_network(settings, numbers(7, 3))
    before = network.read()
    train(network, *rows(count), [99, 99, 99], settings, epochs=1, rng=np.random.default_rng(0))
    assert np.isfinite(network.read()).all()
    assert not np.array_equal(network.read(), before)


@pytest.mark.parametrize("momentum", [0, 0.5, 0.9])
@pytest.mark.parametrize("steps", [1, 2, 45])
def test_step_weight_is_the_distance_under_a_unit_gradient(steps, momentum):
    position = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.SGD([position], lr=1, momentum=momentum)
    for _ in range(steps):
        position.grad = -torch.ones_like(position)
        optimiser.step()
    assert step_weight(steps, momentum) == pytest.approx(position.item())


def test_training_leaves_the_callers_torch_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    settings = training_settings(norm="batch")
    network = build_network(settings, numbers(7, 3))
    train(network, *rows(40), [9, 9, 9], settings, epochs=1, rng=np.random.default_rng(0))
    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()
