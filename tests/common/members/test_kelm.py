"""The KELM head, through the real apps, against pooled solves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from flame_common.errors import FlameError
from flame_common.members.network.mdl_cuts import find_thresholds
from flame_common.model import load_model
from flame_common.networks import build_network
from flame_common.networks.sequence import LSTM, Transformer
from flame_common.study.file import load_study
from flame_common.study.network_catalogue import KELM_VARIANTS
from flame_common.tables import clean_frame
from support.local import kind_of, model_files, rounds_of, study_on
from support.networks import numbers, training_settings
from support.sites import deploy, make_sites
from support.tables import patients
from support.visits import FORECAST, forecast_auc, visits

ALONE = {"trees__mode": "none", "split__column": "part"}


def rings(rows, seed):
    """A synthetic task with a curved boundary, and each row's true probability."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 8))
    risk = 1 / (1 + np.exp(2.5 * (2.4 - np.square(values[:, :2]).sum(axis=1))))
    table = pd.DataFrame(values.round(3)).add_prefix("x")
    parts = np.resize(["train", "validation", "validation", "validation"], rows)
    return table.assign(stage=np.where(rng.random(rows) < risk, "b", "a"), part=parts), risk


def encoded(model, table):
    schema = model.manifest.inputs
    labels = np.array([schema.classes.index(label) for label in table["stage"]])
    return schema.network_inputs(clean_frame(table).frame, ""), labels


@pytest.mark.parametrize(("name", "ridge"), [("kelm", 1e-5), ("kelm-lstm-transformer", 0.1)])
def test_the_federated_kelm_equals_the_pooled_solve_from_one_masked_sum(tmp_path, name, ridge):
    sites = [
        patients(n, n).assign(part=np.resize(["train", "validation"], n)) for n in (40, 90, 170)
    ]
    sites[0] = sites[0][sites[0]["stage"] != "AD"]
    kinds = []

    def note(site, message, answer):
        kinds.append(kind_of(message))
        return answer()

    settings = {"network__model": name, "network__kelm_lambda": ridge, "network__rounds": 1}
    run = study_on(tmp_path, *sites, intercept=note, privacy__cell_noise=0, **ALONE, **settings)
    assert kinds.count("KernelMoments") == len(sites)

    model = load_model(run.folder)
    module, pooled = model.predictor("network").module.cpu().eval(), pd.concat(sites)
    inputs, labels = encoded(model, pooled)
    with torch.no_grad():
        angles = module.features(torch.tensor(inputs)).double() @ module.head.frequencies.double()
        logits = module(torch.tensor(inputs)).numpy()
    phi = np.hstack([angles.cos(), angles.sin()]) / angles.shape[1] ** 0.5
    train = (pooled["part"] == "train").to_numpy()
    weights = train.sum() / (3 * np.bincount(labels[train]))
    solved = Ridge(ridge, fit_intercept=False, solver="svd")
    solved.fit(phi[train], np.eye(3)[labels[train]], weights[labels[train]])
    slope = rounds_of(run.folder, "kelm")[0]["slope"]
    np.testing.assert_allclose(logits / slope, solved.predict(phi), atol=2e-3)


def study_rings(folder, **settings):
    sites = [rings(1200, seed)[0] for seed in range(3)]
    settings |= {"network__model": "kelm", "network__class_weights": "none"}
    return study_on(folder, *sites, **ALONE, **settings), pd.concat(sites)


@pytest.fixture(scope="module")
def on_rings(tmp_path_factory):
    """Without noise, which acts as a further penalty that the exact solution lacks."""
    return study_rings(tmp_path_factory.mktemp("rings"), privacy__cell_noise=0)


def test_the_default_noise_costs_under_three_points(on_rings, tmp_path):
    table = rings(4000, seed=9)[0]
    exact, noisy = (
        (run.model.predict(table) == table["stage"]).mean()
        for run, _ in (on_rings, study_rings(tmp_path))
    )
    assert noisy > max(exact - 0.03, 0.85)


def test_it_is_within_a_point_of_exact_kernel_ridge(on_rings):
    run, pooled = on_rings
    model, (found,) = load_model(run.folder), rounds_of(run.folder, "kelm")
    inputs, labels = encoded(model, pooled[pooled["part"] == "train"])
    exact = KernelRidge(alpha=found["lambda"], kernel="rbf", gamma=found["gamma"])
    exact.fit(inputs.astype(float), np.eye(2)[labels])
    inputs, labels = encoded(model, rings(4000, seed=9)[0])
    ours = (model.predictor("network").probabilities(inputs).argmax(axis=1) == labels).mean()
    assert ours == pytest.approx((exact.predict(inputs).argmax(axis=1) == labels).mean(), abs=0.01)
    assert ours > 0.85


def test_its_probabilities_are_calibrated_and_its_penalty_is_not_the_papers(on_rings):
    model, (table, risk) = load_model(on_rings[0].folder), rings(4000, seed=9)
    inputs, labels = encoded(model, table)
    predicted = model.from_inputs("network", inputs)[:, 1]
    for fifth in np.array_split(predicted.argsort(), 5):
        assert predicted[fifth].mean() == pytest.approx(risk[fifth].mean(), abs=0.06)
    # Before the fusion's calibration, the head is already near Platt scaling on these very rows.
    own = model.predictor("network").probabilities(inputs)
    platt = LogisticRegression(C=1e6).fit(margins := np.diff(np.log(own)), labels)
    assert log_loss(labels, own) < log_loss(labels, platt.predict_proba(margins)) + 0.015
    assert rounds_of(on_rings[0].folder, "kelm")[0]["lambda"] > 1e-4


def test_its_size_does_not_depend_on_the_patients_and_it_needs_no_validation_rows(
    tmp_path, on_rings
):
    few = [rings(40, seed)[0].assign(part="train") for seed in range(2)]
    small = study_on(tmp_path, *few, **ALONE, network__model="kelm")
    sizes = {len(model_files(run.folder)["network.safetensors"]) for run in (small, on_rings[0])}
    assert len(sizes) == 1


def test_it_joins_the_fusion_and_stays_differentiable(tmp_path):
    settings = {"network__model": "kelm-lstm", "network__kelm_features": 64}
    model = load_model(study_on(tmp_path, patients(200), sites=2, **settings).folder)
    assert set(model.members) == {"network", "trees"}
    inputs = torch.tensor(encoded(model, patients(5))[0], requires_grad=True)
    (gradient,) = torch.autograd.grad(
        model.predictor("network").module.cpu().eval()(inputs)[:, 0].sum(), inputs
    )
    assert gradient.abs().sum(dim=1).min() > 0


@pytest.mark.parametrize("name", KELM_VARIANTS)
def test_each_variant_has_the_parts_in_its_name(name):
    modules = list(build_network(training_settings(model=name), numbers(4, 2)).module.modules())
    for part in (LSTM, Transformer):
        assert sum(type(module) is part for module in modules) == (part.__name__.lower() in name)


def test_a_wide_table_is_at_most_fifty_tokens_and_every_feature_counts():
    module = build_network(training_settings(model="transformer"), numbers(360, 2)).module.cpu()
    inputs = torch.ones(1, 360, requires_grad=True)
    assert module.sequencer(inputs)[0].shape == (1, 45, 128)
    assert torch.autograd.grad(module(inputs)[0, 0], inputs)[0].all()


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_thresholds_are_found_where_the_labels_change_and_nowhere_else(seed, noise):
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.uniform(-1.7, 1.7, (3000, 10)), rng.integers(2, size=3000)])
    risk = 0.1 + 0.5 * (np.abs(values[:, 0] - 0.3) < 0.7) + 0.3 * values[:, -1]
    labels = rng.random(3000) < risk

    def ask(request):
        bins = [-np.inf, *request.arrays["edges"], np.inf], [0, 0.5, 1]
        counts = np.array([np.histogram2d(column, labels, bins)[0] for column in values.T])
        return {"counts": rng.normal(counts, noise)}

    found = [row[~np.isnan(row)] for row in find_thresholds(ask, 3000, noise)]
    np.testing.assert_allclose(found[0], [-0.4, 1.0], atol=0.05)
    np.testing.assert_allclose(found[-1], [0.5], atol=0.05)
    assert not any(map(len, found[1:-1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.model": "kelm-lstm-transfomer"}, "Did you mean 'kelm-lstm-transformer'"),
        ({"network.model": "xyz"}, "Choose from stepnet, dnn5"),
        ({"network.model": "KELM", "privacy.epsilon": 1}, "cannot cover network.model=kelm.*dnn5"),
        ({"network.optimiser": "adam", "network.strategy": "scaffold"}, "use fedavg or fedprox"),
        ({"network.kelm_features": 7}, "'network.kelm_features' cannot be 7"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(FlameError, match=message):
        load_study(None, {"target": "stage", **settings})


def test_the_papers_study_holds_the_papers_settings():
    network = load_study(Path(__file__).parents[3] / "configs" / "kelm-paper.yaml").network
    assert (network.kelm_gamma, network.kelm_lambda, network.optimiser) == (0.01, 1e-5, "adam")


def test_a_study_interrupted_at_the_head_resumes_to_the_same_model(tmp_path):
    def crash(site, message, answer):
        if kind_of(message) == "KernelLosses":
            raise KeyboardInterrupt
        return answer()

    sites = make_sites(tmp_path, [patients(80, seed) for seed in range(3)])
    settings = {"network__model": "kelm-lstm", "network__kelm_features": 64, "trees__mode": "none"}
    deploy(tmp_path / "whole", sites, **settings)
    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "resumed", sites, crash, **settings)
    deploy(tmp_path / "resumed", sites, **settings)
    assert model_files(tmp_path / "resumed") == model_files(tmp_path / "whole")


def test_it_forecasts_from_visit_histories(tmp_path):
    settings = {"network__model": "kelm-lstm-transformer", "network__kelm_features": 128}
    run = study_on(tmp_path, visits(400), sites=2, trees__mode="none", **FORECAST, **settings)
    assert load_model(run.folder).predictor("network").module.sequencer.visit is not None
    assert run.metrics["conversion"]["censored"] > 30
    assert forecast_auc(run.model) > 0.9
