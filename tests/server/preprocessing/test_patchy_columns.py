"""Columns that some hospitals lack. All the patients are synthetic."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_common.study import Study
from flame_server.preprocessing import prepare
from support.local import model_files, study_on
from support.sites import deploy, federate, make_sites, set_policy
from support.tables import patients

NO_NETWORK = {"id": "none", "network__model": "none", "linear__enabled": True}


def hospital(rows, seed, intercept=-1.5, strength=2):
    rng = np.random.default_rng(seed)
    marker, other = rng.normal(size=(2, rows))
    risk = 1 / (1 + np.exp(-(intercept + strength * marker + 0.8 * other)))
    return pd.DataFrame(
        {
            "marker": (50 + 10 * marker).round(1),
            "other": other.round(2),
            "dose": rng.poisson(0.4, rows) * 12.5,
            "ward": rng.choice(list("abc"), rows),
            "stage": (rng.random(rows) < risk).astype(int),
        }
    )


@pytest.mark.slow
def test_a_strong_feature_serves_the_four_that_have_it_and_the_fifth_is_calibrated(tmp_path):
    tables, new = [hospital(400, seed) for seed in range(5)], hospital(10_000, 9)
    everywhere = study_on(tmp_path / "a", *tables, **NO_NETWORK).model
    tables[4] = tables[4].drop(columns="marker")
    model = study_on(tmp_path / "b", *tables, **NO_NETWORK).model
    full, four = (roc_auc_score(new.stage, m.predict_proba(new)[:, 1]) for m in (everywhere, model))
    assert four > full - 0.01

    fifth = new.drop(columns="marker")
    risks = model.predict_proba(fifth)[:, 1]
    logits = np.log(risks / (1 - risks))[:, None]
    assert risks.mean() == pytest.approx(new.stage.mean(), abs=0.03)
    assert LogisticRegression().fit(logits, new.stage).coef_[0, 0] == pytest.approx(1, abs=0.25)
    assert model.predict_proba(fifth[7:8])[0, 1] == pytest.approx(risks[7], abs=1e-6)
    explained = model.explain(fifth[:2])
    assert explained.base[1] + explained.values[..., 1].sum(1) == pytest.approx(risks[:2], abs=1e-4)


@pytest.mark.parametrize("kept", [None, 0, pytest.param(0.3, marks=pytest.mark.slow)])
def test_missing_values_do_not_stand_in_for_a_hospital_with_more_cases(tmp_path, kept):
    tables = [hospital(400, seed, 1 if seed == 3 else -2, strength=0) for seed in range(4)]
    tables = [table.assign(tick=["x", None] * 200) for table in tables]
    useless, odd = ["marker", "dose", "ward", "tick"], tables[3]
    if kept is None:
        tables[3] = odd.drop(columns=useless)
    else:
        odd.loc[odd.index >= kept * len(odd), useless] = None
    run = study_on(tmp_path, *tables, **NO_NETWORK)
    assert {"marker", "dose", "ward"} <= set(run.metrics["features"])
    assert kept or "tick box" in run.metrics["left_out"]["tick"]
    new = hospital(2000, 9).assign(tick=None)
    blank = new.assign(marker=np.nan, dose=np.nan, ward=None)
    for member in run.model.members:
        given, lacking = (run.model.probabilities(member, t, "")[:, 1].mean() for t in (new, blank))
        assert lacking == pytest.approx(given, abs=0.03)  # the hospitals' risks differ by 0.55


def test_a_forbidden_column_is_as_if_absent_and_its_site_gets_the_model(tmp_path):
    tables, hidden = [patients(100, seed) for seed in range(4)], ["score", "smoker"]
    settings = {"network__rounds": 1, "trees__rounds": 3, "report__subgroups": ["smoker"]}
    lacking = make_sites(tmp_path / "a", [*tables[:3], tables[3].drop(columns=hidden)])
    deploy(tmp_path / "a" / "run", lacking, **settings)
    forbidding = make_sites(tmp_path / "b", [*tables[:3], tables[3].assign(score=999)])
    set_policy(forbidding[3], forbidden_columns=hidden)
    metrics = deploy(tmp_path / "b" / "run", forbidding, **settings)
    assert set(hidden) <= set(metrics["features"])
    assert model_files(tmp_path / "a" / "run") == model_files(tmp_path / "b" / "run")
    assert len(load_model(tmp_path / "b" / "run").predict(tables[3].drop(columns=hidden))) == 100


def test_a_hospital_with_other_names_for_most_columns_stops_the_study(tmp_path):
    tables = [patients(60, seed) for seed in range(4)]
    tables[3].columns = ["patient_id", *"abcde", "stage"]
    with pytest.raises(FlameError, match="Align their names"):
        prepare(federate(make_sites(tmp_path, tables)), Study(target="stage"))


def test_a_history_may_lack_a_column(tmp_path):
    def visits(seed):
        first = patients(70, seed).assign(year=0)
        return pd.concat([first, first.assign(year=1, score=first.score - np.arange(70) % 4)])

    last = visits(2).drop(columns=["score", "smoker"])
    settings = {"id": "patient_id", "visits__time": "year", "network__model": "bilstm"}
    settings["visits__unit"] = "years"
    run = study_on(tmp_path, visits(0), visits(1), last, network__rounds=1, **settings)
    assert {"score", "smoker"} == set(run.model.manifest.inputs.optional_columns)
    assert run.model.predict_proba(last).shape == (70, 3)
