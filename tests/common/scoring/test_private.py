"""Test figures under ε."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from support.scores import risks, scored


def five_classes(seed, rows=360):
    rng = np.random.default_rng(seed)
    labels = rng.choice(5, rows, p=[0.35, 0.3, 0.2, 0.1, 0.05])
    return labels, softmax(rng.normal(size=(rows, 5)) + np.eye(5)[labels], axis=1)


@pytest.mark.parametrize("make", [lambda seed: risks(seed, 360), five_classes])
@pytest.mark.parametrize("seed", range(4))
def test_noisy_figures_agree_with_each_other(make, seed):
    figures = scored(*make(seed), seed=seed, epsilon_noise=9.7)
    fused = figures["models"]["fused"]
    confusion = np.array(fused["confusion"])
    assert confusion.min() >= 0 and confusion.sum() == figures["rows"]
    assert fused["accuracy"] == pytest.approx(confusion.trace() / figures["rows"])
    aucs = [fused["per_class"][name]["roc_auc"] for name in figures["curves"]]
    assert fused["roc_auc"] == pytest.approx(np.mean(aucs))
    assert len(confusion) > 2 or aucs[0] == aucs[1]
    for auc, (name, curve) in zip(aucs, figures["curves"].items(), strict=True):
        area = np.trapezoid(curve["recall"], curve["false_positive_rate"])
        assert area == pytest.approx(auc, abs=0.01)
        assert fused["risks"][name]["sensitivity"] == fused["per_class"][name]["recall"]


def test_intervals_cover_the_figures_without_noise_and_wide_bins_do_not_lower_the_auc():
    covered, errors = [], []
    for seed in range(60):
        labels, probabilities = risks(seed, 400)
        exact = {
            "roc_auc": roc_auc_score(labels, probabilities[:, 1]),
            "accuracy": np.mean(probabilities.argmax(axis=1) == labels),
            "sensitivity": np.mean(probabilities[labels == 1, 1] > 0.5),
        }
        fused = scored(labels, probabilities, seed=seed, epsilon_noise=5)["models"]["fused"]
        ends = {name: fused["intervals"][name] for name in exact}
        covered.append([low <= exact[name] <= high for name, (low, high) in ends.items()])
        errors.append(fused["roc_auc"] - exact["roc_auc"])
    assert np.mean(covered, axis=0).min() >= 0.93 and abs(np.mean(errors)) < 0.02
