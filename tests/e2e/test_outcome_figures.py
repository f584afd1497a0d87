"""The figures of survival and continuous studies, in a run, its pages and `flame evaluate`."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from flame_client.results.own_page import own_page
from flame_client.site.session import Session, Site
from flame_common.data.cohort import Cohort
from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_server.commands.evaluate import evaluate_file
from flame_server.output.dashboard.ranking import final_scores
from flame_server.output.pages import named
from flame_server.output.report import write_report
from flame_server.output.report.equation import stored_model
from flame_server.output.report.outcomes import continuous, survival
from flame_server.output.report.shared_copy import shared_results
from flame_server.storage.record import RunRecord
from support.local import study_on
from support.outcomes import aalen_johansen, cohort, harrell, observed_in
from support.pages import Dashboard
from support.transcript import record

MEMBERS = {"linear__enabled": True, "network__model": "none", "importance_rows": 0}
KINDS = {
    "survival": {"target": "status", "outcome__time": "years", "ignore": ["mmse"]},
    "continuous": {"target": "mmse", "ignore": ["status", "years"]},
}


def hospital(number):
    """The patients of later hospitals are sicker."""
    return cohort(300, number, shift=0.6 * number - 1.5).assign(part=["train", "test"] * 150)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """By kind: the run and its sums. Four hospitals train, and three are held out."""

    def run(kind):
        split = {"split__column": "part", "split__test": None, "site_column": "hospital"}
        table = pd.concat(hospital(n).assign(hospital=f"h{n}") for n in range(7))
        settings = {**KINDS[kind], **MEMBERS, **split, "split__held_out": ["h1", "h3", "h5"]}
        found = study_on(tmp_path_factory.mktemp(kind), table, **settings)
        write_report(found.folder)
        return found

    return {kind: record(lambda kind=kind: run(kind)) for kind in KINDS}


def evaluated(folder, table, tmp_path, recalibrate=None):
    table.to_csv(tmp_path / "new.csv", index=False)
    return evaluate_file(folder, tmp_path / "new.csv", tmp_path / "e.json", recalibrate)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_held_out_hospitals_and_evaluate_agree(studies, kind, tmp_path):
    run, _ = studies[kind]
    tables = {
        "test": pd.concat(map(hospital, (0, 2, 4, 6))).query("part == 'test'"),
        "held_out": pd.concat(map(hospital, (1, 3, 5))),
    }
    for key, table in tables.items():
        evaluation = evaluated(run.folder, table, tmp_path)
        assert run.metrics[key]["rows"] == evaluation["rows"]
        for name, exact in evaluation["models"].items():
            for figure, interval in exact["intervals"].items():
                if interval:
                    noisy = run.metrics[key]["models"][name][figure]
                    assert noisy == pytest.approx(exact[figure], abs=np.diff(interval)[0] / 6), (
                        figure
                    )


def test_the_headline_is_the_c_index_within_a_hospital_if_that_is_lower(studies):
    run, _ = studies["survival"]
    tables = [hospital(number).query("part == 'test'") for number in (0, 2, 4, 6)]
    *own, pooled = (
        harrell(observed_in(t), run.model.predict(t)) for t in (*tables, pd.concat(tables))
    )
    test = run.metrics["test"]
    assert test["models"]["fused"]["c_index"] == pytest.approx(pooled, abs=0.005)
    assert test["headline_auc"]["within_hospitals"]
    assert test["headline_auc"]["value"] == pytest.approx(np.mean(own), abs=0.025)
    assert "within a hospital" in final_scores(RunRecord(run.folder).refresh())[0].name


@pytest.mark.parametrize(
    ("kind", "said"),
    [("survival", ["C-index of", "Numbers at risk", "Net benefit"]), ("continuous", ["R² of"])],
)
def test_the_pages_give_the_figures_and_say_what_is_lacking(studies, kind, said, tmp_path):
    run, seen = studies[kind]
    shared = shared_results(run.folder)
    assert json.loads(shared["metrics.json"])["test"].keys() == run.metrics["test"].keys()
    for page in ((run.folder / "report.html").read_text(), shared["report.html"].decode()):
        for words in (*said, "took no part in training", f"Not computed for a {kind} outcome"):
            assert words in page
        assert page.count("<section") == page.count("</section>")
        assert not re.search("logistic|[mM]acro-F1|confusion", page)
    assert not json.loads(shared["metrics.json"])["test"].get("hospitals", {}).get("released")
    dashboard, key = Dashboard(run.folder), {"survival": "c_index", "continuous": "r2"}[kind]
    assert f"Held-out {named(key)}" in dashboard.get("/").text
    assert f"flame_test_{key}{{" in dashboard.get("/metrics").text
    setup = seen[-1].setup
    hospital(1).to_csv(tmp_path / "own.csv", index=False)
    own = Cohort.read(tmp_path / "own.csv", setup.reading)
    page = own_page(tmp_path, Session(Site(tmp_path, tmp_path), setup, own), run.model, None)
    fused = evaluated(run.folder, hospital(1), tmp_path)["models"]["fused"]
    assert (f"{fused['c_index']:.3f}" if kind == "survival" else f"{fused['rmse']:.4g}") in page


@pytest.mark.parametrize("kind", KINDS)
def test_the_equation_gives_the_linear_members_predictions(studies, kind):
    (run, _), table = studies[kind], cohort(50, 9).clip(-1.5, 1.5)
    equation = (survival if kind == "survival" else continuous).equation(stored_model(run.folder))
    found = equation.intercepts[0] + sum(
        table[t.column] * t.coefficients[0] for t in equation.terms
    )
    if kind == "survival":
        found = 1 - np.exp(-float(re.findall(r"([\d.]+) at", equation.link)[-1]) * np.exp(found))
    own = run.model.probabilities("linear", run.model.table_of(table), "")[:, -1]
    assert np.minimum(found, 30).to_numpy() == pytest.approx(own, abs=1e-3)


def test_a_cross_validated_run_with_competing_events_scores_everyone(tmp_path):
    table = cohort(900, competing=True)
    settings = {**KINDS["survival"], **MEMBERS, "trees__mode": "none", "outcome__competing": 2}
    run = study_on(tmp_path, table, **settings, sites=3, split__test=None)
    test = run.metrics["test"]
    assert (test["rows"], test["events"], test["competing"]) == (
        900,
        *np.bincount(table["status"])[1:],
    )
    for horizon, observed in test["observed"].items():
        truth = aalen_johansen(observed_in(table), float(horizon))
        assert observed["value"] == pytest.approx(truth, abs=0.008)
    apparent = harrell(observed_in(table), run.model.predict(table))
    assert apparent - 0.02 < test["models"]["fused"]["c_index"] < apparent
    write_report(run.folder)
    assert "Aalen-Johansen" in (run.folder / "report.html").read_text()


def test_risks_are_recalibrated_to_a_table_with_other_names(studies, tmp_path):
    def faster(seed):
        return cohort(1500, seed).assign(years=lambda table: table["years"] * 0.6)

    folder = shutil.copytree(studies["survival"][0].folder / "model", tmp_path / "model")
    (folder / "mapping.yaml").write_text(
        "columns:\n  months: {name: years, factor: 0.0833333333}\n"
        "  state: {name: status, values: {dead: 1, alive: 0}}\n"
    )
    table = faster(10)
    table["months"], table["state"] = (
        table.pop("years") * 12,
        table.pop("status").map({1: "dead", 0: "alive"}),
    )
    evaluation = evaluated(folder, table, tmp_path, tmp_path / "copy")
    assert evaluation["models"]["fused"]["intervals"]["observed_expected"][0] > 1.05
    assert evaluation["recalibration"]["cross_validated"]["observed_expected"] == pytest.approx(
        1, abs=0.05
    )
    fresh = faster(11)
    risks = load_model(tmp_path / "copy").predict_risk(fresh[list("abcd")], [2, 3, 5])
    truth = [aalen_johansen(observed_in(fresh), horizon) for horizon in (2, 3, 5)]
    assert risks.mean(axis=0) == pytest.approx(truth, abs=0.035)
    assert (np.diff(risks) >= 0).all()
    assert evaluated(tmp_path / "copy", table, tmp_path)["models"] == evaluation["models"]


def test_a_number_is_recalibrated_with_its_interval(studies, tmp_path):
    def lower(seed):
        errors = np.random.default_rng(-seed % 99).normal(0, 3, 1000)
        return cohort(1000, seed).assign(mmse=lambda table: 0.7 * table["mmse"] + errors)

    before = evaluated(studies["continuous"][0].folder, lower(10), tmp_path, tmp_path / "copy")
    assert before["models"]["fused"]["coverage"] < 0.3
    after = evaluated(tmp_path / "copy", lower(11), tmp_path)["models"]["fused"]
    assert after["coverage"] == pytest.approx(0.9, abs=0.03)
    assert after["calibration_intercept"] == pytest.approx(0, abs=0.35)
    assert after["calibration_slope"] == pytest.approx(1, abs=0.15)


def test_a_table_that_cannot_give_figures_says_why(studies, tmp_path):
    folder, table = studies["survival"][0].folder, cohort(200, 12)
    assert "None of these" in evaluated(folder, table.assign(status=0), tmp_path)["withheld"]
    brief = table.assign(years=table["years"] / 100)
    evaluation = evaluated(folder, brief, tmp_path)
    assert evaluation["horizon"] is None
    truth = harrell(observed_in(brief), load_model(folder).predict(brief))
    assert evaluation["models"]["fused"]["c_index"] == pytest.approx(truth, abs=0.005)
    with pytest.raises(FlameError, match="followed to a horizon"):
        evaluated(folder, brief, tmp_path, tmp_path / "copy")
    with pytest.raises(FlameError, match="years"):
        evaluated(folder, table.drop(columns="years"), tmp_path)
    with pytest.raises(FlameError, match="from 0 up"):
        evaluated(folder, table.assign(years=-1), tmp_path)


@pytest.mark.parametrize(("kind", "column"), [("survival", "years"), ("continuous", "mmse")])
def test_all_of_a_studys_sums_do_not_give_a_lone_outliers_time_or_value(kind, column, tmp_path):
    """Whether the patient's is far or ten times further, the coordinator sees the same."""

    def transcript(value):
        table = cohort(400).assign(patient=range(400))
        table.loc[0, ["a", "status", column]] = 3.5, 1, value
        settings = {**KINDS[kind], **MEMBERS, "trees__mode": "none", "id": "patient", "sites": 3}
        return record(lambda: study_on(tmp_path / str(value), table, **settings, split__test=None))[
            1
        ]

    with pytest.MonkeyPatch.context() as patch:
        # The same noise in both, or every later request would differ by chance.
        patch.setattr("flame_client.gate.noise.derive", lambda secret, *_: secret[:32])
        near, far = transcript(300.0), transcript(3000.0)
    assert [type(each.request) for each in near] == [type(each.request) for each in far]
    evidence = {}
    for one, other in zip(near, far, strict=True):
        for name, summand in one.request.summands(one.setup.inputs).items():
            if summand.bound is not None:
                moved = (one.totals[name] - other.totals[name]) / (one.setup.noise(summand) + 1e-9)
                key = type(one.request).__name__
                evidence[key] = evidence.get(key, 0) + np.square(moved).sum()
    # Two counts by power of ten, each moved by two standard deviations, may hint at its size.
    assert evidence.pop("CountTargets") ** 0.5 < 3
    assert sum(evidence.values()) ** 0.5 < 1
