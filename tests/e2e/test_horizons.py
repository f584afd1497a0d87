"""Where a survival study's intervals end, and which horizons it takes, in synthetic cohorts."""

import numpy as np
import pytest

from support.local import study_on
from support.outcomes import aalen_johansen, cohort, observed_in
from support.transcript import record

STUDY = {
    "target": "status",
    "outcome__time": "years",
    "ignore": ["mmse"],
    "sites": 3,
    "linear__enabled": True,
    "network__model": "none",
    "trees__mode": "none",
    "split__test": 0,
}


def test_risks_at_horizons_match_kaplan_meier_when_times_are_heaped(tmp_path):
    rng, horizons = np.random.default_rng(0), [13, 26, 49]
    weeks = np.ceil(rng.exponential(20, 1500))
    weeks = np.where(rng.random(1500) < 0.6, 12 * np.ceil(weeks / 12), weeks)
    table = cohort(1500).assign(years=weeks, status=(rng.random(1500) < 0.9).astype(int))
    model = study_on(tmp_path, table, **STUDY, outcome__horizons=horizons).model
    observed = [aalen_johansen(observed_in(table), horizon) for horizon in horizons]
    assert model.predict_risk(table).mean(axis=0) == pytest.approx(observed, abs=0.01)


def test_close_horizons_do_not_mark_off_a_few_patients(tmp_path):
    table, horizons = cohort(600), [3.3, 3.301, 10.001]
    _, seen = record(lambda: study_on(tmp_path, table, **STUDY, outcome__horizons=horizons))
    asked = [each.request.arrays["edges"] for each in seen if "edges" in each.request.arrays]
    ends = seen[-1].setup.inputs.outcome.ends
    edges = np.unique([*np.concatenate([each.ravel() for each in asked]), *ends]).round(9)
    assert np.diff(np.unique(edges[edges >= 1])).min() > 0.05
    assert np.histogram(table["years"], [0, *ends])[0].min() >= 8


def test_with_age_as_the_time_youth_has_no_horizon_and_no_risk(tmp_path):
    table = cohort(1000)
    table["years"] = 55 + 2.5 * table["years"]
    stray = table.copy()
    stray.loc[0, ["years", "status"]] = 33.3, 1
    models = [study_on(tmp_path / n, t, **STUDY).model for n, t in (("a", table), ("b", stray))]
    for model in models:
        horizons = model.manifest.inputs.outcome.horizons
        observed = [aalen_johansen(observed_in(table), horizon) for horizon in horizons]
        assert len(horizons) > 1 and min(observed) > 0.01
        assert model.predict_risk(table, [20, 50]).mean(axis=0).max() < 0.004
    assert min(model.manifest.inputs.outcome.ends[0] for model in models) >= 50


@pytest.mark.parametrize("censored", [0, 3])
def test_there_is_no_c_index_if_all_have_the_event_at_one_time(tmp_path, censored):
    table = cohort(600).assign(years=5, status=(np.arange(600) >= censored).astype(int))
    run = study_on(tmp_path, table, **STUDY | {"split__test": 0.3, "report__enabled": True})
    assert run.metrics["test"]["models"]["fused"]["c_index"] is None
    assert "too few pairs of patients" in (run.folder / "report.html").read_text()
