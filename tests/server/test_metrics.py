import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import calibration, metrics

from flame_common.metrics import label_metrics
from flame_common.scores import confusion, score_histograms
from flame_server.curves import class_curves
from flame_server.metrics import mcnemar, summarise, wilson_interval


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


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_mcnemars_test_and_wilsons_interval_equal_scipys(first, second):
    test = binomtest(first, first + second)
    assert mcnemar(first, second) == pytest.approx(test.pvalue, rel=1e-6, abs=1e-200)
    expected = test.proportion_ci(method="wilson")
    assert wilson_interval(first, first + second) == pytest.approx(expected, abs=1e-6)


def test_models_that_never_disagree_do_not_differ():
    assert mcnemar(0, 0) == 1


@pytest.mark.parametrize("n_classes", [2, 5])
def test_curves_from_histograms_equal_scikit_learns(n_classes):
    labels, probabilities = predictions(3, 5000, n_classes)
    histograms = score_histograms(labels, probabilities).astype(float)
    curves = class_curves(histograms, tuple(map(str, range(n_classes))))
    assert len(curves) == n_classes
    for index, ours in enumerate(curves.values()):
        pair = labels == index, probabilities[:, index]
        false_rate, recall, _ = metrics.roc_curve(*pair, drop_intermediate=False)
        precision = metrics.precision_recall_curve(*pair)[0][::-1]
        theirs = np.column_stack([false_rate, recall, precision])
        points = np.column_stack([ours[k] for k in ("false_positive_rate", "recall", "precision")])
        assert np.abs(points[:, None] - theirs).max(axis=2).min(axis=1).max() < 1e-4
        assert np.trapezoid(points[:, 1], points[:, 0]) == pytest.approx(
            metrics.roc_auc_score(*pair), abs=2e-3
        )
        assert ours["average_precision"] == pytest.approx(
            metrics.average_precision_score(*pair), abs=2e-3
        )
        observed, predicted = calibration.calibration_curve(*pair, n_bins=10)
        shown = len(ours["calibration"]["rows"])
        assert shown >= 9
        assert ours["calibration"]["predicted"] == pytest.approx(predicted[:shown], abs=5e-3)
        assert ours["calibration"]["observed"] == pytest.approx(observed[:shown], abs=0.02)


def test_curves_from_noisy_counts_still_rise_from_corner_to_corner():
    labels, probabilities = predictions(4, 400, 2)
    noise = np.random.default_rng(0).normal(0, 8, (2, 2, 32))
    for curve in class_curves(
        score_histograms(labels, probabilities, 32) + noise, "ab", 8
    ).values():
        for axis in (curve["false_positive_rate"], curve["recall"]):
            assert (axis[0], axis[-1]) == (0, 1) and axis == sorted(axis)


def test_noisy_counts_that_predict_one_class_have_no_correlation():
    confusions = np.zeros((200, 9, 9))
    confusions[..., 0] = np.random.default_rng(0).uniform(0, 30, (200, 9))
    assert label_metrics(confusions)["mcc"] == pytest.approx(0, abs=1e-6)
