"""Figures that noise or rounding would decide are withheld, or are given in a sounder form."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.schema import QUANTILE_LEVELS, Category, Number, Schema
from flame_common.data.table1 import lines
from flame_common.study import Study
from flame_server.analyses.shift import find_shifts
from flame_server.analyses.table1 import tabulate
from flame_server.output.readings import on_calibration
from flame_server.preprocessing import prepare
from support.sites import federate, make_sites


def test_table_1_gives_no_mean_or_deviation_that_is_mostly_noise(tmp_path):
    rng, is_ill = np.random.default_rng(0), np.arange(900) < 60
    table = pd.DataFrame(
        {
            "titre": np.where(is_ill, rng.normal(20, 3, 900), rng.uniform(0, 5000, 900)).round(1),
            "dose": np.where(is_ill, rng.normal(95, 4, 900), rng.uniform(0, 60, 900)).round(1),
            "age": rng.normal(60, 10, 900).round(),
            "stage": np.where(is_ill, "ill", "well"),
        }
    )
    federation = federate(make_sites(tmp_path, [table[n::3] for n in range(3)]), id="none")
    prepare(federation, Study(target="stage"))
    found = tabulate(federation)
    amounts = {each.name: each.amount for each in found.characteristics}
    titre = amounts["titre"]
    assert [sd is None for sd in titre.sd] == [False, True, False]
    assert titre.mean[1] is None and titre.smd is None
    assert titre.median[1] == pytest.approx(table["titre"][is_ill].median(), abs=2)
    dose = next(line for line in lines(found) if line.name == "dose").cells[1].split()
    assert float(dose[0]) == pytest.approx(95, abs=2) and dose[1] == "(NA)"
    assert amounts["age"].sd[1] == pytest.approx(table["age"][is_ill].std(), rel=0.1)
    assert next(line for line in lines(found) if line.name == "titre").cells[1] == "NA"
    assert "decided by the noise" in " ".join(found.notes)


def test_the_false_tails_of_a_private_model_make_no_shift_and_hide_none():
    ages = np.random.default_rng(0).normal(60, 8, 2000)
    quantiles = (*np.quantile(ages, QUANTILE_LEVELS[:-3]), 200, 240, 630)
    age = Number(name="age", median=60, mean=70, scale=53, quantiles=quantiles)
    schema = Schema(classes=("x", "y"), features=(age,))
    (same,), (older,) = (
        find_shifts(schema, pd.DataFrame({"age": ages + n}), "t", np.arange(2000)) for n in (0, 8)
    )
    assert abs(same.difference) < 0.05 and same.training == pytest.approx(60, abs=0.5)
    assert older.difference == pytest.approx(1, abs=0.25)


def test_noisy_shares_that_fall_short_of_one_are_no_unknown_level():
    ward = Category(name="ward", levels=("a", "b"), mode=None, shares=(0.45, 0.44))
    schema = Schema(classes=("x", "y"), features=(ward,))
    same, other = (
        find_shifts(
            schema, pd.DataFrame({"ward": list(wards)}, dtype="str"), "t", np.arange(len(wards))
        )[0]
        for wards in ("ab", "abcc")
    )
    assert abs(same.difference) < 0.15
    assert other.of == "share of no known level" and other.difference > 0.5


def test_a_rare_outcomes_risks_are_not_rounded_to_its_rate():
    fused = {"observed_expected": 1.3, "mean_risk": 0.026, "calibration_slope": None}
    fused["intervals"] = {"observed_expected": (1.1, 1.5)}
    text = on_calibration({"risk_class": "dead", "models": {"fused": fused}})
    assert "2.6%, against 3.4% observed, so its risks are too low" in text
