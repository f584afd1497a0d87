"""The linear member against scikit-learn and a two-by-two table."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from flame_common.linear_fitting import search_penalty
from support.local import kind_of, study_on
from support.tables import patients
from support.trees import pooled

LINEAR_ALONE = {"network__model": "none", "trees__mode": "none", "linear__enabled": True}


@pytest.mark.parametrize("stages", [{}, {"MCI": "AD"}], ids=["three classes", "two classes"])
def test_five_sites_fit_scikit_learns_model_of_training_and_validation_rows(tmp_path, stages):
    table = patients(500).replace({"stage": stages})
    run = study_on(tmp_path, table, **LINEAR_ALONE, linear__penalty=4)
    inputs = run.model.inputs("linear", table, "")
    used = pd.read_csv(run.folder / "split.csv")["part"] != "test"
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(inputs[used], table["stage"][used])
    found = run.model.linear.probabilities(inputs)
    assert found == pytest.approx(expected.predict_proba(inputs), abs=3e-3)


def test_odds_ratios_are_those_of_the_table(tmp_path):
    cells = {
        ("never", "CN"): 240,
        ("never", "MCI"): 60,
        ("=often", "CN"): 50,
        ("=often", "MCI"): 75,
    }
    rows = [cell for cell, count in cells.items() for _ in range(count)]
    table = pd.DataFrame(rows, columns=["smoker", "stage"])
    settings = {**LINEAR_ALONE, "linear__penalty": 1e-3, "split__test": 0}
    doses = table.assign(smoker=np.where(table["smoker"] == "never", 10.5, 12.5))
    (level,), (number,) = (
        pd.read_csv(study_on(tmp_path / name, t, **settings).folder / "odds_ratios.csv").to_dict(
            "records"
        )
        for name, t in {"level": table, "number": doses}.items()
    )
    assert level["per_unit"] == pytest.approx((75 / 50) / (60 / 240), rel=0.01)
    assert (level["input"], level["baseline_level"]) == ("smoker = =often", "never")
    assert (level["class"], level["against"]) == ("MCI", "CN")
    assert number["per_unit"] == pytest.approx(6**0.5, rel=0.01)


def test_validation_rows_choose_a_strong_penalty_for_noise_and_a_weak_one_for_signal():
    inputs = np.random.default_rng(0).normal(size=(400, 40))
    for labels, expected in ((np.arange(400) % 2, 1000), ((inputs[:, 0] > 0).astype(int), 1)):
        schema, ask = pooled(inputs, labels, validation=200)
        assert search_penalty(ask, schema, np.bincount(labels[:200]), None)[1] == expected


def test_the_fit_outlasts_a_site_that_drops_out(tmp_path):
    asked = []

    def drop(site, message, answer):
        asked.extend([1] * (kind_of(message) == "LinearLoss"))
        return None if site == 1 and len(asked) > 12 else answer()

    settings = {**LINEAR_ALONE, "partition__method": "iid", "federation__wait": 0}
    run = study_on(tmp_path, patients(600), intercept=drop, **settings)
    assert run.metrics["test"]["sites"] == 4
    assert run.metrics["test"]["models"]["linear"]["accuracy"] > 0.7
