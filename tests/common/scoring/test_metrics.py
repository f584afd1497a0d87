import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm
from sklearn import metrics

from flame_common.computations.calibration import CalibrationStep
from flame_common.computations.evaluation import Score, ScoreHistograms
from flame_common.data.schema import Schema
from flame_common.numerics.metrics import label_metrics
from flame_common.scoring.predictions import Predictions
from flame_common.scoring.uncertainty import label_intervals, mcnemar, wilson_interval
from support.scores import scored


def predictions(seed, rows, n_classes, skill=1.5, sharpness=1.0, shares=None, step=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(n_classes, rows, p=shares or rng.dirichlet(np.full(n_classes, 4)))
    scores = rng.normal(size=(rows, n_classes)) + skill * np.eye(n_classes)[labels]
    odds = np.exp(sharpness * (np.round(scores / step) * step if step else scores))
    return labels, (odds / odds.sum(axis=1, keepdims=True)).round(12 if step else 99)


def sklearn_auc(labels, probabilities):
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return metrics.roc_auc_score(labels, scores, multi_class="ovr")


def from_three_sites(labels, probabilities):
    return scored(labels, probabilities)["models"]["fused"]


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
            "recall": metrics.recall_score(*pair, average="macro", zero_division=np.nan),
            "kappa": np.nan_to_num(metrics.cohen_kappa_score(*pair)),
            "mcc": metrics.matthews_corrcoef(*pair),
        }
        table = metrics.precision_recall_fscore_support(*pair, labels=range(n_classes))
        cells = metrics.confusion_matrix(*pair, labels=range(n_classes))
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    assert ours["confusion"] == cells.tolist()
    for key, column in zip(("precision", "recall", "f1", "support"), table, strict=True):
        wanted = np.where(table[3] == 0, None, column) if key == "recall" else column
        assert [row[key] for row in ours["per_class"].values()] == pytest.approx(list(wanted))


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("sharpness", [0.003, 1, 6])
def test_auc_from_histograms_equals_scikit_learns(n_classes, sharpness):
    labels, probabilities = predictions(1, 400, n_classes, sharpness=sharpness)
    expected = sklearn_auc(labels, probabilities)
    assert from_three_sites(labels, probabilities)["roc_auc"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("rows", "n_classes", "model", "error"),
    [
        (40, 2, {"shares": [0.6, 0.4]}, 0.015),
        (300, 2, {"shares": [0.7, 0.3], "skill": 0.3}, 0.002),
        (300, 2, {"shares": [0.7, 0.3], "skill": 3, "sharpness": 3}, 0.002),
        (300, 2, {"shares": [0.7, 0.3], "sharpness": 0.003}, 0.002),
        (300, 5, {"shares": [0.2] * 5}, 0.002),
        (1000, 2, {"shares": [0.7, 0.3], "step": 1.5}, 0.002),
        (3000, 2, {"shares": [0.98, 0.02]}, 0.002),
    ],
)
def test_auc_under_noise_is_near_scikit_learns(rows, n_classes, model, error):
    errors = []
    for seed in range(10):
        pair = predictions(seed, rows, n_classes, **model)
        errors.append(scored(*pair, 0.5, seed)["models"]["fused"]["roc_auc"] - sklearn_auc(*pair))
    assert 0 < np.sqrt(np.mean(np.square(errors))) < error


@pytest.mark.parametrize("noise", [{"noise": 0.5}, {"noise": 30}, {"epsilon_noise": 2}])
def test_auc_intervals_cover_the_true_value_whatever_the_noise(noise):
    truth, covered = norm.cdf(0.7), []  # the scores' difference is ±0.7, with variance 2
    for seed in range(100):
        pair = predictions(seed, 300, 2, skill=0.7, shares=[0.6, 0.4])
        low, high = scored(*pair, seed=seed, **noise)["models"]["fused"]["intervals"]["roc_auc"]
        covered.append(low < truth < high)
    assert np.mean(covered) >= 0.88


def test_bins_are_few_and_most_patients_share_theirs_with_others():
    log = []
    scored(*predictions(0, 300, 2, shares=[0.7, 0.3]), noise=0.5, log=log)
    passes = [answers for request, answers in log if type(request) is ScoreHistograms]
    assert 2 <= len(passes) <= 3
    for answers in passes:
        rows = sum(answer["histograms 1"] for answer in answers).sum(axis=(0, 1))
        assert len(rows) <= 300 / 8 and rows[rows < 3].sum() < 0.05 * 300


def test_a_class_of_few_patients_is_not_ranked_however_many_rows_they_have():
    labels, probabilities = predictions(0, 300, 3, shares=[0.45, 0.45, 0.1])
    patients, log = np.where(labels == 2, 300 + np.arange(300) % 4, np.arange(300)), []
    figures = scored(labels, probabilities, 0.5, patients=patients, log=log)
    fused = figures["models"]["fused"]
    assert figures["withheld_classes"] == ["2"] and list(figures["curves"]) == ["0", "1"]
    assert fused["per_class"]["2"]["roc_auc"] is None
    assert fused["confusion"] == metrics.confusion_matrix(labels, probabilities.argmax(1)).tolist()
    assert {index for request, _ in log[1:] for index in request.ranked} == {0, 1}
    assert list(scored(labels, probabilities, patients=patients)["curves"]) == ["0", "1", "2"]


def test_of_two_classes_one_rare_one_withholds_both():
    probabilities = predictions(0, 100, 2)[1]
    figures = scored((np.arange(100) < 4).astype(int), probabilities, 0.5)
    assert figures["withheld_classes"] == ["0", "1"] and not figures["curves"]
    assert figures["models"]["fused"]["roc_auc"] is None


def test_a_patient_with_many_rows_moves_no_noisy_sum_past_its_bound():
    labels, probabilities = predictions(0, 340, 2)
    labels[300:], probabilities[300:], log = 1, [0.999, 0.001], []
    scored(labels, probabilities, 0.5, patients=np.minimum(np.arange(340), 300), rows=2, log=log)
    own = probabilities[None, 300:]
    patient = Predictions(labels[300:], np.zeros(40, int), own, own.argmax(2), rows_a_patient=2)
    schema = Schema(classes=("0", "1"), features=())
    assert patient.ask(Score())["confusion"].sum() == 40
    assert type(log[-1][0]) is CalibrationStep
    for request, _ in log[1:]:
        for name, summand in request.summands(schema).items():
            added = np.abs(patient.ask(request)[name])
            assert added.any() and (added <= 2 * summand.bound + 1e-9).all(), name


def test_intervals_equal_a_bootstrap_of_rows():
    labels, probabilities = predictions(2, 300, 2)
    draws = np.random.default_rng(0).integers(300, size=(600, 300))
    f1 = [metrics.f1_score(labels[d], probabilities[d].argmax(1), average="macro") for d in draws]
    auc = [metrics.roc_auc_score(labels[d], probabilities[d, 1]) for d in draws]
    intervals = from_three_sites(labels, probabilities)["intervals"]
    assert intervals["macro_f1"] == pytest.approx(np.percentile(f1, [2.5, 97.5]), abs=0.01)
    assert intervals["roc_auc"] == pytest.approx(np.percentile(auc, [2.5, 97.5]), abs=0.01)


def test_repeating_each_patients_row_leaves_the_intervals_as_they_are():
    labels, probabilities = predictions(3, 120, 2)
    once, again = scored(labels, probabilities), np.repeat(np.arange(120), 10)
    repeated = scored(labels[again], probabilities[again], patients=again, rows=10)
    assert (repeated["rows"], repeated["patients"]) == (1200, 120)
    for name, interval in once["models"]["fused"]["intervals"].items():
        assert repeated["models"]["fused"]["intervals"][name] == pytest.approx(interval, abs=0.003)


def test_a_perfect_score_on_few_patients_is_not_certain():
    labels = np.arange(25) % 2
    intervals = from_three_sites(labels, np.eye(2)[labels] * 0.8 + 0.1)["intervals"]
    assert intervals["accuracy"] == pytest.approx(binomtest(25, 25).proportion_ci(), abs=0.015)
    for name in (*label_metrics(np.eye(2)), "roc_auc", "sensitivity", "specificity", "ppv", "npv"):
        assert intervals[name][0] < 0.9 and intervals[name][1] == pytest.approx(1), name


@pytest.mark.parametrize("accuracy", [0.6, 0.9, 0.98])
def test_accuracys_interval_covers_the_true_value_on_few_patients(accuracy):
    rng, cells = np.random.default_rng(0), np.array([accuracy, 1 - accuracy] * 2)[[0, 1, 3, 2]] / 2
    tables = rng.multinomial(30, cells, 200).reshape(-1, 2, 2).astype(float)
    low, high = np.transpose([label_intervals(table, 0)["accuracy"] for table in tables])
    assert ((low <= accuracy) & (accuracy <= high)).mean() > 0.92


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
    curves = scored(labels, probabilities)["curves"]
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


def test_curves_under_noise_are_near_scikit_learns():
    labels, probabilities = predictions(3, 1500, 2, shares=[0.7, 0.3])
    curves = scored(labels, probabilities, 0.5)["curves"]
    for index, ours in enumerate(curves.values()):
        pair = labels == index, probabilities[:, index]
        false_rate, recall, _ = metrics.roc_curve(*pair)
        theirs = np.interp(np.linspace(0.05, 1), false_rate, recall)
        found = np.interp(np.linspace(0.05, 1), ours["false_positive_rate"], ours["recall"])
        assert found == pytest.approx(theirs, abs=0.025)
        expected = metrics.average_precision_score(*pair)
        assert ours["average_precision"] == pytest.approx(expected, abs=0.015)
    few = scored(labels[:60], probabilities[:60], 0.5)["curves"]["1"]
    assert few["average_precision"] is None


@pytest.mark.parametrize("step", [1.5, 3])
def test_average_precision_takes_tied_scores_together(step):
    labels, probabilities = predictions(0, 1000, 2, skill=1, shares=[0.7, 0.3], step=step)
    for index, ours in enumerate(scored(labels, probabilities, 0.5)["curves"].values()):
        expected = metrics.average_precision_score(labels == index, probabilities[:, index])
        assert ours["average_precision"] == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("noise", [{"noise": 8}, {"epsilon_noise": 4}])
def test_curves_from_noisy_counts_still_rise_from_corner_to_corner(noise):
    curves = scored(*predictions(4, 400, 2), **noise)["curves"]
    assert len(curves) == 2
    for curve in curves.values():
        for axis in (curve["false_positive_rate"], curve["recall"]):
            assert (axis[0], axis[-1]) == (0, 1) and axis == sorted(axis)


def test_noisy_counts_that_predict_one_class_have_no_correlation():
    confusions = np.zeros((200, 9, 9))
    confusions[..., 0] = np.random.default_rng(0).uniform(0, 30, (200, 9))
    assert label_metrics(confusions)["mcc"] == pytest.approx(0, abs=1e-6)
