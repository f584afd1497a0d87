"""`flame evaluate --recalibrate`."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import train_test_split

from flame_common.data.background import background
from flame_common.data.manifest import Recalibration
from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_server.analyses.recalibration import fit, out_of_fold
from flame_server.commands.evaluate import evaluate_file
from support.local import study_on
from support.models import FEATURES, random_model

HEART = ["age", "sex", "cp", "bp", "chol", "fbs", "ecg", "rate", "exang", "oldpeak"]


def both(risks):
    return np.column_stack([1 - risks, risks])


def test_the_fit_is_logistic_regression_on_the_log_odds():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 5000)
    labels = (rng.random(len(odds)) < expit(0.6 * odds - 1)).astype(np.intp)
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(odds[:, None], labels)
    found = fit(both(expit(odds)), labels)
    assert found.slope == pytest.approx(expected.coef_[0, 0], abs=0.002)
    assert found.offsets == pytest.approx([0, expected.intercept_[0]], abs=0.002)


def test_separated_or_reversed_classes_give_a_moderate_positive_slope():
    risks, labels = both(np.linspace(0.1, 0.9, 40)), np.arange(40) // 20
    assert 1 < fit(risks, labels).slope < 3
    assert 0 < fit(risks, 1 - labels).slope < 0.1


def test_no_row_of_a_patient_is_in_the_fit_that_scores_them():
    rng = np.random.default_rng(0)
    risks, labels, patients = both(rng.random(60)), rng.integers(2, size=60), np.arange(60) // 2
    changed = labels.copy()
    changed[1] = 1 - changed[1]
    before, after = (out_of_fold(risks, each, patients) for each in (labels, changed))
    assert (before[:2] == after[:2]).all()
    assert (before != after).any()


@pytest.fixture
def hospital(tmp_path):
    """A model with a mapping, and patients whose odds are higher than it says."""
    folder, rng = tmp_path / "model", np.random.default_rng(0)
    random_model(classes=("no", "yes"), weights={"trees": 0.5, "linear": 0.5}).save(folder)
    (folder / "mapping.yaml").write_text("columns: {Alter: {name: age, factor: 2}}")
    rows = pd.DataFrame(rng.normal(size=(400, 3)), columns=["Alter", "stroke", "score"])
    rows = rows.assign(smoker="now", patient=rows.index // 2)
    risks = expit(logit(load_model(folder).predict_proba(rows)[:, 1]) + 1.5)
    rows["stage"] = np.where(rng.random(len(rows)) < risks, "yes", "no")
    rows.to_csv(tmp_path / "own.csv", index=False)
    return folder, rows


def test_the_copy_is_recalibrated_says_so_and_is_not_flattered(hospital, tmp_path):
    (folder, rows), own, copy = hospital, tmp_path / "own.csv", tmp_path / "copy"
    plain = evaluate_file(folder, own, tmp_path / "e.json")
    first = evaluate_file(folder, own, tmp_path / "e.json", copy)
    old, new = (load_model(each).predict_proba(rows)[:, 1] for each in (folder, copy))
    assert new.mean() == pytest.approx(np.mean(rows["stage"] == "yes"), abs=0.001)
    assert (np.diff(new[old.argsort()]) >= 0).all()
    assert "recalibrated to the 400 rows of own.csv" in (copy / "RECALIBRATED.txt").read_text()

    briers = [brier_score_loss(rows["stage"] == "yes", risks) for risks in (old, new)]
    assert first["recalibration"]["before"]["brier"] == pytest.approx(briers[0])
    assert briers[0] > first["recalibration"]["cross_validated"]["brier"] > briers[1]
    assert first["models"] == plain["models"]
    assert evaluate_file(copy, own, tmp_path / "e.json") == first

    rows.head(100).to_csv(tmp_path / "some.csv", index=False)
    assert evaluate_file(copy, tmp_path / "some.csv", tmp_path / "e.json")["recalibrated_to"]
    evaluate_file(copy, own, tmp_path / "e.json", tmp_path / "again")
    assert load_model(tmp_path / "again").manifest == load_model(copy).manifest


def test_nothing_is_overwritten_and_each_class_is_needed(hospital, tmp_path):
    (folder, rows), own = hospital, tmp_path / "own.csv"
    with pytest.raises(FlameError, match="Give another --recalibrate"):
        evaluate_file(folder, own, tmp_path / "e.json", folder)
    rows.assign(stage=["no"] * 2 + ["yes"] * 398).to_csv(own, index=False)
    with pytest.raises(FlameError, match=r"own\.csv has 1 patient of the class 'no'"):
        evaluate_file(folder, own, tmp_path / "e.json", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_a_recalibrated_model_has_its_own_shapley_values():
    fitted = Recalibration(slope=2, offsets=(0, 1, -1), file="own.csv", rows=9, digest="")
    model = random_model(FEATURES[:2]).with_manifest(recalibration=fitted)
    patient, others = {"age": 1.3, "smoker": "now"}, background(model.manifest.inputs)
    expected = np.zeros((2, 3))
    for order in permutations(range(2)):
        names = [list(patient)[at] for at in order]
        mixed = [others.assign(**{name: patient[name] for name in names[:n]}) for n in range(3)]
        worths = [model.predict_proba(rows).mean(axis=0) for rows in mixed]
        expected[list(order)] += np.diff(worths, axis=0) / 2
    assert model.explain(pd.DataFrame([patient])).values[0] == pytest.approx(expected, abs=1e-5)


def test_a_heart_model_is_brought_to_switzerlands_rate(public_data, tmp_path):
    def read(name):
        rows = pd.read_csv(public_data / f"heart/processed.{name}.data", header=None, na_values="?")
        stage = np.where(rows[13] > 0, "disease", "healthy")
        return rows.iloc[:, :10].set_axis(HEART, axis=1).assign(stage=stage)

    settings = {"network__model": "none", "trees__rounds": 20, "linear__enabled": True}
    tables = map(read, ["cleveland", "hungarian", "va"])
    run = study_on(tmp_path, *tables, id="none", sites_alone=False, **settings)
    swiss = read("switzerland")
    half, other = train_test_split(swiss, test_size=0.5, stratify=swiss["stage"], random_state=0)
    half.to_csv(tmp_path / "half.csv", index=False)
    evaluate_file(run.folder, tmp_path / "half.csv", tmp_path / "e.json", tmp_path / "swiss")
    observed = np.mean(other["stage"] == "disease")
    models = run.model, load_model(tmp_path / "swiss")
    before, after = (abs(m.predict_proba(other)[:, 0].mean() - observed) for m in models)
    assert after < 0.05 < before
