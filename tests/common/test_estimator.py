"""A loaded model in scikit-learn's tools."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer, roc_auc_score

from support.models import random_model


def labelled(model):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(200, 4)), columns=["age", "stroke", "score", "unused"])
    rows["smoker"] = rng.choice(["never", "now", None], len(rows))
    return rows, model.classes_[(rng.random(len(rows)) < model.predict_proba(rows)[:, 1]) * 1]


@pytest.mark.parametrize("classes", [("0", "1"), ("healthy", "disease")])
def test_scikit_learns_tools_accept_the_model(classes):
    model = random_model(classes=classes, weights={"trees": 0.5, "linear": 0.5})
    rows, y = labelled(model)
    risks = model.predict_proba(rows)[:, 1]
    assert is_classifier(model)
    assert model.score(rows, y) == np.mean(model.predict(rows) == y)
    found = permutation_importance(model, rows, model.predict(rows), n_repeats=2, random_state=0)
    assert found.importances_mean[3] == 0 < found.importances_mean.max()
    display = CalibrationDisplay.from_estimator(model, rows, y, n_bins=1, ax=Figure().subplots())
    assert display.prob_pred == pytest.approx(risks.mean())
    assert display.prob_true == pytest.approx(np.mean(y == model.classes_[1]))
    assert (clone(model).fit(rows, y[::-1]).predict_proba(rows)[:, 1] == risks).all()


def test_unsorted_classes_are_warned_of_and_can_be_sorted(caplog):
    model = random_model(classes=("healthy", "disease"), weights={"linear": 1})
    rows, y = labelled(model)
    expected = roc_auc_score(y == "disease", model.predict_proba(rows)[:, 1])
    ordered = model.with_sorted_classes()
    assert get_scorer("roc_auc")(ordered, rows, y) == pytest.approx(expected)
    calibrated = CalibratedClassifierCV(FrozenEstimator(ordered)).fit(rows, y)
    assert get_scorer("roc_auc")(calibrated, rows, y) == pytest.approx(expected)
    assert not caplog.text
    get_scorer("roc_auc")(model, rows, y)
    assert caplog.text.count("with_sorted_classes") == 1


def test_predicting_does_not_import_scikit_learn():
    code = "import sys, flame_server.commands.predict; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
