"""What every network must do, and the plug-in example."""

import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from entmax import entmax15
from sklearn.linear_model import LogisticRegression

from flame_common import networks
from flame_common.data.schema import Category
from flame_common.errors import FlameError
from flame_common.members.network.strategies import STRATEGIES
from flame_common.model import load_model
from flame_common.networks import build_network, load_network
from flame_common.networks.builders import build_module
from flame_common.networks.selective import entmoid
from flame_common.networks.shape import Shape
from flame_common.networks.trainer import train
from flame_common.study import network_catalogue
from flame_common.study.file import update
from flame_common.study.network_catalogue import RECIPES, has_kelm_head, network_names
from support.local import kind_of, rounds_of, study_on
from support.networks import numbers, training_settings
from support.tables import patients

ROOT = Path(__file__).parents[3]
TRAINED = [name for name in RECIPES if not has_kelm_head(name)]
SEQUENTIAL = ["lstm", "bilstm", "transformer", "lstm-transformer", "cnn1d", "cnn-lstm"]
MIXED = Shape(n_flat=6, n_classes=3, categories=((1, 2, 3), (5,)))


def quadrants(rows, seed):
    """A synthetic task in which no feature says anything on its own."""
    values = np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32)
    return values, (values[:, 0] * values[:, 1] > 0).astype(np.intp)


def test_a_linear_model_fails_the_task():
    assert LogisticRegression().fit(*quadrants(512, 0)).score(*quadrants(500, 1)) < 0.6


@pytest.mark.parametrize("name", TRAINED)
def test_it_learns_the_task_and_predicts_alike_after_saving_and_in_any_company(name):
    settings, schema = training_settings(model=name, batch_size=32), numbers(3, 2)
    network, (inputs, labels) = build_network(settings, schema), quadrants(250, 1)
    for epoch in range(25):
        rng = np.random.default_rng(epoch)
        train(network, *quadrants(512, 0), [256, 256], settings, epochs=1, rng=rng)
        if ((predicted := network.probabilities(inputs)).argmax(axis=1) == labels).mean() > 0.85:
            break
    else:
        pytest.fail("It did not learn.")
    saved = safetensors.numpy.load(safetensors.numpy.save(network.named_arrays()))
    loaded = load_network(settings.architecture, schema, saved)
    np.testing.assert_array_equal(loaded.probabilities(inputs), predicted)
    alone = np.concatenate([loaded.probabilities(inputs[[row]]) for row in range(5)])
    np.testing.assert_allclose(alone, predicted[:5], atol=1e-5)


def federated(folder, name, strategy, rows, **settings):
    sites = []
    for seed, size in enumerate(rows):
        values, labels = quadrants(size, seed)
        arm = np.resize(["left", "right", "both"], size)
        sites.append(pd.DataFrame(values).add_prefix("x").assign(arm=arm, stage=labels))
    chosen = {"network__model": name, "network__strategy": strategy, "trees__mode": "none"}
    return study_on(folder, *sites, **chosen, **settings), sites[0]


@pytest.mark.parametrize(("name", "strategy"), list(zip(RECIPES, [*STRATEGIES] * 9, strict=False)))
def test_it_federates_and_its_saved_model_predicts(tmp_path, name, strategy):
    quick = {"network__rounds": 1, "network__kelm_features": 32, "fusion__refit": False}
    run, table = federated(tmp_path, name, strategy, (40, 50), split__test=0, **quick)
    model = load_model(run.folder)
    np.testing.assert_allclose(model.predict_proba(table).sum(axis=1), 1)
    untrained = build_network(model.manifest.architecture, model.manifest.inputs).read()
    half = len(untrained) // 2  # clear of the head, which a KELM replaces
    assert not np.array_equal(model.predictor("network").read()[:half], untrained[:half])


@pytest.mark.slow
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", RECIPES)
def test_it_learns_the_task_under_every_strategy(tmp_path, name, strategy):
    settings = {"network__rounds": 12, "network__local_epochs": 3, "network__batch_size": 32}
    run, _ = federated(tmp_path, name, strategy, (300, 450), **settings)
    assert run.metrics["test"]["models"]["fused"]["accuracy"] > 0.8


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("shape", [MIXED, MIXED.of_categories(), Shape(1, 2)])
def test_it_takes_numbers_categories_or_both(name, shape):
    torch.manual_seed(0)
    inputs = torch.randn(16, shape.n_flat, requires_grad=True)
    logits = build_module(name, shape, 0.1, "batch")(inputs)
    assert logits.shape == (16, shape.n_classes)
    assert torch.autograd.grad(logits[0, 0], inputs)[0].any(dim=0).all()


def test_a_categorys_levels_are_one_feature():
    schema = numbers(2, 2)
    colour = Category(name="colour", levels=("red", "green", "blue"), mode="red")
    shape = Shape.of(update(schema, features=(schema.features[0], colour, schema.features[1])))
    assert (shape.numbers, shape.categories, shape.n_features) == ([0, 4], ((1, 2, 3),), 3)


def with_visits(flat, visits, length):
    padded = [torch.nn.functional.pad(own, (0, 0, 0, length - len(own))) for own in visits]
    return torch.cat([flat, torch.stack(padded).flatten(1)], dim=1)


@pytest.mark.parametrize("name", TRAINED)
def test_padding_changes_nothing_and_only_sequence_models_read_visits(name):
    def built(n_visits):
        torch.manual_seed(0)
        return build_module(name, replace(MIXED, n_visits=n_visits, d_visit=4), 0, "layer").eval()

    short, long, flat = built(5), built(50), torch.randn(4, 6)
    visits = [torch.cat([torch.ones(n, 1), torch.randn(n, 3)], dim=1) for n in (3, 5, 1, 0)]
    with torch.no_grad():
        logits = short(with_visits(flat, visits, 5))
        alone = [long(with_visits(flat[[row]], [visits[row]], 50)) for row in range(4)]
        torch.testing.assert_close(torch.cat(alone), logits, atol=1e-5, rtol=1e-4)
        backwards = short(with_visits(flat, [own.flip(0) for own in visits], 5))
        assert RECIPES[name].reads_visits == (name in SEQUENTIAL)
        assert (backwards != logits).any(dim=1).tolist() == [name in SEQUENTIAL] * 2 + [False] * 2
        assert (short(with_visits(flat + 1, visits, 5)) != logits).any(dim=1).all()


def test_entmoid_is_entmax_of_two():
    scores = torch.linspace(-3, 3, 61)
    torch.testing.assert_close(
        entmoid(scores), entmax15(torch.stack([scores, 0 * scores], 1))[:, 0]
    )


def test_the_autoencoder_first_learns_to_rebuild_its_inputs_without_labels(tmp_path):
    settings = training_settings(model="autoencoder")
    (inputs, labels), weights = quadrants(64, 0), []
    for each in (labels, 1 - labels):
        network, rng = build_network(settings, numbers(3, 2)), np.random.default_rng(0)
        train(network, inputs, each, [32, 32], settings, epochs=1, rng=rng, pretraining=True)
        weights.append(network.read())
    assert np.array_equal(*weights)

    run, _ = federated(
        tmp_path, "autoencoder", "fedavg", (200, 200), network__rounds=12, network__patience=1
    )
    losses = [line["train_loss"] for line in rounds_of(run.folder)]
    assert losses[3] < losses[2] < losses[0] and losses[4] > losses[3]
    assert run.metrics["network"]["kept_round"] > 4


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs the example as pip would, with its source changed by `edit`."""

    def forget():
        network_catalogue.plugins.cache_clear()
        sys.modules.pop("gated_network", None)

    def install(edit=lambda source: source):
        example, site = ROOT / "examples" / "gated-network", tmp_path / "site-packages"
        project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
        ((group, points),) = project["entry-points"].items()
        (info := site / "gated_network-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {project['name']}\n")
        lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
        (info / "entry_points.txt").write_text("\n".join(lines))
        (site / "gated_network.py").write_text(edit((example / "gated_network.py").read_text()))
        monkeypatch.syspath_prepend(site)
        forget()

    yield install
    forget()


def test_the_example_plugin_is_listed_and_learns(tmp_path, install):
    install()
    assert network_names()[-1] == "gated"
    run, table = federated(tmp_path, "gated", "fedprox", (300, 300), network__rounds=20)
    assert (load_model(run.folder).predict(table) == table["stage"]).mean() > 0.85

    sys.path.remove(str(tmp_path / "site-packages"))
    network_catalogue.plugins.cache_clear()
    with pytest.raises(FlameError, match="'gated' is not installed here"):
        load_model(run.folder).predict(table)


def test_a_site_without_the_plugin_is_named(tmp_path, install, monkeypatch):
    def intercept(site, message, answer):
        with monkeypatch.context() as patch:
            if site == 2 and kind_of(message) == "Train":
                patch.setattr(networks, "is_installed", RECIPES.__contains__)
            return answer()

    install()
    with pytest.raises(FlameError, match="hospital-2: has not installed the network 'gated'"):
        study_on(
            tmp_path, patients(), patients(seed=1), intercept=intercept, network__model="gated"
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shape.n_classes", "1", r"must give a logit for each row and class.*\(3, 1\)"),
        ("from torch", "from torhc", "'gated'.*failed: ModuleNotFoundError"),
    ],
)
def test_a_faulty_plugin_is_named(install, old, new, message):
    install(lambda source: source.replace(old, new))
    with pytest.raises(FlameError, match=message):
        build_network(training_settings(model="gated"), numbers(3, 2))


def test_the_docs_name_every_network_and_show_the_example_as_it_is():
    page = (ROOT / "docs" / "reference" / "networks.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in RECIPES)
    assert (ROOT / "examples" / "gated-network" / "gated_network.py").read_text() in page
