import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from flame_common.scores import confusion, score_histograms
from flame_server.metrics import summarise


def predictions(seed, rows, n_classes, skill=1.5, sharpness=1.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(n_classes, rows, p=rng.dirichlet(np.full(n_classes, 4)))
    odds = np.exp(
        sharpness * (rng.normal(size=(rows, n_classes)) + skill * np.eye(n_classes)[labels])
    )
    return labels, odds / odds.sum(axis=1, keepdims=True)


def from_three_sites(labels, probabilities):
    n_classes = probabilities.shape[1]
    sites = np.array_split(np.arange(len(labels)), 3)
    cells = sum(confusion(labels[s], probabilities[s].argmax(1), n_classes) for s in sites)
    bins = sum(score_histograms(labels[s], probabilities[s]) for s in sites)
    return summarise(cells.astype(float), bins.astype(float), tuple(map(str, range(n_classes))), 0)


@given(st.integers(0, 10**6), st.integers(6, 200), st.integers(2, 6))
def test_label_metrics_equal_scikit_learns(seed, rows, n_classes):
    labels, probabilities = predictions(seed, rows, n_classes)
    ours, pair = from_three_sites(labels, probabilities), (labels, probabilities.argmax(1))
    with warnings.catch_warnings(action="ignore"):
        expected = {
            "accuracy": metrics.accuracy_score(*pair),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "macro_f1": metrics.f1_score(*pair, average="macro"),
            "weighted_f1": metrics.f1_score(*pair, average="weighted"),
            "precision": metrics.precision_score(*pair, average="macro"),
            "recall": metrics.recall_score(*pair, average="macro"),
            "kappa": np.nan_to_num(metrics.cohen_kappa_score(*pair)),
            "mcc": metrics.matthews_corrcoef(*pair),
        }
        table = metrics.precision_recall_fscore_support(*pair, labels=range(n_classes))
        cells = metrics.confusion_matrix(*pair, labels=range(n_classes))
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    assert ours["confusion"] == cells.tolist()
    for key, column in zip(("precision", "recall", "f1", "support"), table, strict=True):
        assert [row[key] for row in ours["per_class"].values()] == pytest.approx(column)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("sharpness", [0.1, 1, 6])
def test_auc_from_histograms_equals_scikit_learns(n_classes, sharpness):
    labels, probabilities = predictions(1, 400, n_classes, sharpness=sharpness)
    scores = probabilities[:, 1] if n_classes == 2 else probabilities
    expected = metrics.roc_auc_score(labels, scores, multi_class="ovr")
    assert from_three_sites(labels, probabilities)["roc_auc"] == pytest.approx(expected, abs=5e-4)


def test_intervals_equal_a_bootstrap_of_rows():
    labels, probabilities = predictions(2, 300, 2)
    draws = np.random.default_rng(0).integers(300, size=(600, 300))
    f1 = [metrics.f1_score(labels[d], probabilities[d].argmax(1), average="macro") for d in draws]
    auc = [metrics.roc_auc_score(labels[d], probabilities[d, 1]) for d in draws]
    intervals = from_three_sites(labels, probabilities)["intervals"]
    assert intervals["macro_f1"] == pytest.approx(np.percentile(f1, [2.5, 97.5]), abs=0.01)
    assert intervals["roc_auc"] == pytest.approx(np.percentile(auc, [2.5, 97.5]), abs=0.01)


def test_auc_is_undefined_with_one_class_among_the_test_rows():
    assert from_three_sites(np.zeros(9, int), np.full((9, 2), 0.5))["roc_auc"] is None
