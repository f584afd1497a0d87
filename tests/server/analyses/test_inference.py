"""Odds ratios over a federation, against a pooled fit by scikit-learn and the textbook's errors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from flame_common.computations.inference import PatientLoss
from flame_common.errors import FlameError
from flame_common.study import Study
from flame_server.run.phases import phases_of
from support.local import kind_of, study_on
from support.tables import patients
from support.transcript import of_kind, record

LINEAR = {"network__model": "none", "trees__mode": "none", "linear__enabled": True, "sites": 3}


def trial(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "patient_id": np.arange(rows),
            "age": rng.uniform(40, 90, rows).round(1),
            "arm": rng.choice(["control", "drug"], rows),
            "grade": rng.choice(["a", "b", "c"], rows, p=[0.25, 0.45, 0.3]),
            "smokes": rng.integers(0, 2, rows),
        }
    )
    risk = expit(terms_of(table) @ [0.04, -0.7, 0.3, 0.8, 0.5] - 3.5)
    return table.assign(stage=np.where(rng.random(rows) < risk, "yes", "no"))


def terms_of(table):
    levels = pd.get_dummies(table[["arm", "grade"]], prefix_sep=" = ", drop_first=True)
    return pd.concat([table["age"], levels, table["smokes"]], axis=1).astype(float)


def run_on(folder, *tables, **settings):
    run = study_on(folder, *tables, **LINEAR | settings)
    return run, pd.read_csv(run.folder / "odds_ratios.csv", index_col="input")


def assert_as_pooled(found, table, terms=None, within=0.25, widths=0.05):
    terms = terms_of(table) if terms is None else terms
    pooled = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10)
    risks = pooled.fit(terms, table["stage"]).predict_proba(terms)
    design = np.column_stack([terms, np.ones(len(terms))])
    errors = np.linalg.inv(design.T * risks.prod(axis=1) @ design).diagonal()[:-1] ** 0.5
    found, logs = found.loc[terms.columns], pooled.coef_[0]
    assert (np.abs(np.log(found["per_unit"]) - logs) < within * errors).all()
    width = np.log(found["high"] / found["low"]).to_numpy()
    assert width == pytest.approx(2 * norm.ppf(0.975) * errors, rel=widths)
    assert ((found["p_value"] < 0.05) == ((found["low"] > 1) | (found["high"] < 1))).all()
    return 2 * norm.sf(np.abs(logs) / errors)


def test_without_noise_it_is_the_pooled_fit_of_every_patient(tmp_path):
    table = trial()
    _, found = run_on(tmp_path, table, privacy__cell_noise=0)
    p_values = assert_as_pooled(found, table, within=0.01, widths=0.005)
    assert found["p_value"].to_numpy() == pytest.approx(p_values, rel=0.05)


@pytest.mark.parametrize("seed", [0, 1])
def test_with_noise_neither_the_penalty_nor_the_seed_matters(tmp_path, seed):
    table = trial()
    (run, found), seen = record(lambda: run_on(tmp_path, table, seed=seed, linear__penalty=1000))
    assert_as_pooled(found, table)
    assert found["baseline_level"].dropna().tolist() == ["control", "a", "a"]
    counts = table["stage"].value_counts()
    assert run.metrics["inference"]["patients"] == [counts["no"], counts["yes"]]
    own = [each.request for each in of_kind(seen, PatientLoss)]
    assert [request.hessian for request in own].count("full") == 1
    assert [each.request for each in seen[-len(own) :]] == own  # after the test figures


def test_repeated_rows_do_not_narrow_the_intervals(tmp_path):
    table = trial()
    run, found = run_on(tmp_path, pd.concat([table] * 4))
    assert_as_pooled(found, table)
    assert "one row of each patient" in run.metrics["inference"]["cautions"][0]


def test_a_separating_flag_has_no_figure_and_leaves_the_others_sound(tmp_path):
    table = trial()
    is_marked = (table["stage"] == "yes") & (table.index % 8 == 0)
    run, found = run_on(tmp_path, table.assign(mark=np.where(is_marked, "yes", "no")))
    assert found.loc["mark = yes", ["per_unit", "low", "high", "p_value"]].isna().all()
    assert "no finite estimate" in found.loc["mark = yes", "note"]
    assert "'mark = yes'" in run.metrics["inference"]["cautions"][0]
    assert_as_pooled(found, table[~is_marked])


def test_an_input_that_others_nearly_determine_is_left_out_and_named(tmp_path):
    table = trial()
    table["score"] = table["age"] / 20 + 2 * table["smokes"] + (table["arm"] == "drug")
    run, found = run_on(tmp_path, table)
    (lost,) = found.index[found["per_unit"].isna()]
    assert f"Nothing is adjusted for '{lost}'" in run.metrics["inference"]["cautions"][0]
    assert_as_pooled(found, table, terms_of(table).join(table["score"]).drop(columns=lost), 0.25)


def test_named_columns_alone_are_adjusted_for_and_the_report_shows_them(tmp_path):
    table = trial()
    run, found = run_on(tmp_path, table, report__adjust_for=["ARM", "age"], report__enabled=True)
    assert found.index.tolist() == ["age", "arm = drug"]
    assert_as_pooled(found, table, terms_of(table)[found.index])
    page = (run.folder / "report.html").read_text()
    assert "{:#.3g}–{:#.3g}".format(*found.loc["arm = drug", ["low", "high"]]) in page
    assert "strongest odds ratios" not in page
    with pytest.raises(FlameError, match=r"adjust_for names 'agee'.*age"):
        run_on(tmp_path / "typo", table, report__adjust_for=["agee"])


def test_a_column_with_drawn_values_is_left_out(tmp_path):
    table = trial().assign(dose=np.random.default_rng(1).normal(size=900))
    tables = table[:300].assign(dose=np.nan), table[300:500], table[500:700], table[700:]
    run, found = run_on(tmp_path, *tables, sites=None)
    assert "dose" in run.metrics["features"] and "dose" not in found.index
    assert "'dose'" in run.metrics["inference"]["cautions"][0]
    assert_as_pooled(found, table)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: t.assign(stage=np.where(t.index < 9, "yes", "no")), "fewer than 10"),
        (lambda t: t.assign(stage=np.where(t["arm"] == "drug", "yes", "no")), "separate"),
    ],
)
def test_without_a_sound_fit_there_is_a_reason_and_no_figure(tmp_path, change, reason):
    run, found = run_on(tmp_path, change(trial(300)), split__test=0, report__enabled=True)
    assert found[["per_unit", "low", "high", "p_value"]].isna().all(axis=None)
    assert found["note"].str.contains(reason).all()
    assert run.metrics["inference"]["withheld"] in (run.folder / "report.html").read_text()


def test_a_few_test_patients_of_a_class_do_not_join(tmp_path):
    table = trial().assign(part="train")
    table.loc[table.index % 5 == 0, "part"] = "validation"
    table.loc[table.groupby("stage").head(2).index, "part"] = "test"
    run, _ = run_on(tmp_path, table, split__column="part")
    assert sum(run.metrics["inference"]["patients"]) == len(table) - 4


def test_a_site_that_has_left_since_the_linear_member_ends_the_phase(tmp_path):
    def leave(site, message, answer):
        return None if site == 1 and kind_of(message) == "PatientLoss" else answer()

    run, found = run_on(tmp_path, trial(), sites=5, intercept=leave, federation__wait=0)
    assert "odds ratios phase was skipped" in run.metrics["warnings"][-1]
    assert found["low"].isna().all() and found["note"].str.contains("penalised").all()


def test_three_classes_keep_the_predictors_ratios_and_epsilon_has_none(tmp_path):
    _, found = run_on(tmp_path, patients())
    assert found["per_unit"].notna().all() and found["note"].str.contains("penalised").all()
    assert "odds ratios" in phases_of(Study(target="stage"))
    assert "odds ratios" not in phases_of(Study(target="stage", privacy={"epsilon": 1}))


def test_further_rows_with_no_test_patients_to_hide_them_give_no_sums(tmp_path):
    table = trial().assign(part=lambda rows: np.where(rows.index % 5, "train", "validation"))
    table = pd.concat([table, table[:60].assign(age=50.0)])
    (run, found), seen = record(lambda: run_on(tmp_path, table, split__column="part"))
    assert "several rows" in run.metrics["inference"]["withheld"]
    assert found["per_unit"].isna().all() and not of_kind(seen, PatientLoss)
