"""A small cohort in which some patients have many more rows than others."""

import numpy as np
import pandas as pd
import pytest

from flame_server.commands.evaluate import evaluate_file
from support.local import study_on

LINEAR = {"network__model": "none", "trees__mode": "none", "linear__enabled": True, "sites": 3}


def admissions(seed, patients=140, repeated=45, most=7):
    """The sick are admitted again, and `visit` numbers the admissions."""
    rng = np.random.default_rng(seed)
    age = rng.gamma(2.5, 6, patients).round() + 1
    table = pd.DataFrame(
        {
            "patient_id": np.arange(patients),
            "age": age,
            "weight": (8 + 2 * age + rng.normal(0, 9, patients)).round(1),
            "sex": np.where(np.arange(patients) % 7, "male", "female"),
            "stage": rng.choice(["no", "yes"], patients),
        }
    )
    rows = np.where(np.arange(patients) < repeated, rng.integers(2, most + 1, patients), 1)
    table = table.loc[table.index.repeat(rows)].reset_index(drop=True)
    return table.assign(visit=table.groupby("patient_id").cumcount() + 1)


@pytest.mark.parametrize("seed", range(3))
def test_each_patient_counts_once_in_the_features(tmp_path, seed):
    table = admissions(seed)
    run = study_on(tmp_path, table, id="patient_id", seed=seed, **LINEAR)
    inputs, firsts = run.model.manifest.inputs, table[table["visit"] == 1]
    assert run.metrics["scope"]["rows_a_patient"] >= 4
    assert inputs.feature_names == ["age", "weight", "sex", "visit"]
    age, _, sex, _ = inputs.features
    assert firsts["age"].between(*age.limits).mean() > 0.9
    assert age.scale == pytest.approx(firsts["age"].std(), rel=0.2)
    assert dict(zip(sex.levels, sex.shares, strict=True))["female"] == pytest.approx(
        1 / 7, abs=0.06
    )

    # The regression has each patient's first row, even if they have more rows than are learnt from.
    ratios = pd.read_csv(run.folder / "odds_ratios.csv", index_col="input")
    assert np.isnan(ratios.loc["visit", "per_unit"])

    table.to_csv(tmp_path / "same.csv", index=False)
    shifts = evaluate_file(run.folder, tmp_path / "same.csv", tmp_path / "same.json")["shifts"]
    assert max(abs(shift["difference"]) for shift in shifts) < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_few_patients_with_many_rows_cost_the_others_no_feature(tmp_path, seed):
    table = admissions(seed, repeated=9, most=12)
    run = study_on(tmp_path, table, id="patient_id", seed=seed, **LINEAR)
    assert run.metrics["scope"]["rows_a_patient"] == 1
    assert run.model.manifest.inputs.feature_names == ["age", "weight", "sex"]
    assert any("at most 1 row of a patient" in text for text in run.metrics["warnings"])


@pytest.mark.parametrize("seed", range(3))
def test_a_number_is_no_flag_however_narrow_its_limits(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(size=(26, 30)).round(3)).add_prefix("x")
    table["stage"] = ["no", "yes"] * 13
    inputs = study_on(tmp_path, table, **LINEAR | {"sites": 1}).model.manifest.inputs
    assert len(inputs.numbers) > 10 and not any(number.is_two_valued for number in inputs.numbers)
