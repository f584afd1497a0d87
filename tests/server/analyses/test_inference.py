"""Odds ratios over a federation, against a pooled fit by scikit-learn and the textbook's errors."""

import html
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from flame_client.answers import summands
from flame_client.site.session import Session, Site
from flame_common.computations.inference import (
    RegressionCounts,
    RegressionCurvature,
    RegressionInformation,
    RegressionSum,
)
from flame_common.data.cohort import PART_COLUMN, Cohort
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.study import Study
from flame_server.run.phases import phases_of
from support.local import kind_of, study_on
from support.regressions import efron, maximum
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
    shown = ~terms.columns.str.startswith("site")
    found, logs, errors = found.loc[terms.columns[shown]], pooled.coef_[0, shown], errors[shown]
    assert (np.abs(np.log(found["per_unit"]) - logs) < within * errors).all()
    width = np.log(found["high"] / found["low"]).to_numpy()
    assert width == pytest.approx(2 * norm.ppf(0.975) * errors, rel=widths)
    assert ((found["p_value"] < 0.05) == ((found["low"] > 1) | (found["high"] < 1))).all()
    return 2 * norm.sf(np.abs(logs) / errors)


def assert_near(found, estimates, errors):
    assert (np.abs(found["per_unit"] - estimates) < 0.25 * errors).all()
    widths = (found["high"] - found["low"]) / errors
    assert widths.to_numpy() == pytest.approx(2 * norm.ppf(0.975), rel=0.05)


def test_without_noise_it_is_the_pooled_fit_of_every_patient(tmp_path):
    table = trial()
    _, found = run_on(tmp_path, table, privacy__cell_noise=0)
    p_values = assert_as_pooled(found, table, within=0.01, widths=0.005)
    assert found["p_value"].to_numpy() == pytest.approx(p_values, rel=0.05)


@pytest.mark.parametrize(
    ("seed", "settings"), [(0, {"linear__penalty": 1000}), (1, {"split__test": None})]
)
def test_with_noise_neither_the_penalty_nor_the_split_matters(tmp_path, seed, settings):
    table = trial()
    (run, found), seen = record(lambda: run_on(tmp_path, table, seed=seed, **settings))
    assert_as_pooled(found, table)
    assert found["baseline_level"].dropna().tolist() == ["control", "a", "a"]
    counts = table["stage"].value_counts()
    assert run.metrics["inference"]["patients"] == [counts["no"], counts["yes"]]
    assert len(of_kind(seen, RegressionCurvature)) <= 3
    phases = phases_of(Study(target="stage"))
    assert phases.index("odds ratios") > phases.index("evaluation")


def test_repeated_rows_do_not_narrow_the_intervals(tmp_path):
    table = trial()
    run, found = run_on(tmp_path, pd.concat([table] * 4))
    assert_as_pooled(found, table)
    assert "one row of each patient" in run.metrics["inference"]["cautions"][0]


def test_a_separating_flag_gets_a_prior_and_is_labelled(tmp_path):
    table = trial()
    table["mark"] = ((table["stage"] == "yes") & (table.index % 8 == 0)) * 1
    run, found = run_on(tmp_path, table, report__enabled=True)
    assert "prior" in found.loc["mark", "note"] and found["note"].count() == 1
    assert "mark †" in (run.folder / "report.html").read_text()
    terms, events = terms_of(table).assign(intercept=1, mark=table["mark"]), table["stage"] == "yes"

    def posterior(at):
        predictor = terms.to_numpy() @ at
        return (events.to_numpy() * predictor - np.logaddexp(0, predictor)).sum() - at[-1] ** 2 / 8

    logs, errors = (pd.Series(each, terms.columns)[found.index] for each in maximum(posterior, 7))
    assert_near(np.log(found[["per_unit", "low", "high"]]), logs, errors)


@pytest.mark.parametrize("seed", [0, 1])
def test_counts_decide_which_terms_are_left_out(tmp_path, seed):
    table, rng = trial(), np.random.default_rng(1)
    table["either"] = (table["smokes"] | (table["arm"] == "drug")) * 1
    table["both"] = table["smokes"] + (table["arm"] == "drug") - table["either"]
    table.loc[:1, "both"] = 1 - table["both"][:2]
    flags = pd.DataFrame({f"of {count}": rng.permutation(900) < count for count in (9, 16, 25)})
    table = table.join(flags.map({False: "no", True: "yes"}.get))
    _, found = run_on(
        tmp_path, *(table[first::3] for first in range(3)), seed=seed, sites=None, split__test=None
    )
    found.index = found.index.str.removesuffix(" = yes")
    assert "determine" in found.loc["both", "note"]
    assert found["per_unit"].count() == 8
    kept = flags[["of 16", "of 25"]].astype(float).join(table["either"])
    assert_as_pooled(found, table, terms_of(table).join(kept))


def test_a_rare_first_level_is_not_the_reference(tmp_path):
    table = trial()
    table.loc[:8, "grade"] = "0"
    _, found = run_on(tmp_path, table, split__test=None)
    assert found.loc[["grade = b", "grade = c"], "baseline_level"].eq("a or 0").all()
    assert "fewer than 10" in found.loc["grade = 0", "note"]
    assert_as_pooled(found, table, terms_of(table).drop(columns="grade = a"))


def test_numbers_beyond_the_models_limits_count_in_their_own_score_alone(tmp_path):
    table = trial()
    table.loc[table.index[table["stage"] == "yes"][:3], "age"] = [-5.5, 2.5, 8.5]
    (_, found), seen = record(lambda: run_on(tmp_path, table, privacy__cell_noise=0))
    assert_as_pooled(found, table, within=0.1, widths=0.02)
    assert np.count_nonzero(of_kind(seen, RegressionInformation)[-1].totals["beyond"]) == 1


def test_the_odds_are_of_the_reports_event(tmp_path):
    table = trial()
    _, found = run_on(tmp_path, table.replace({"stage": {"yes": "died", "no": "survived"}}))
    assert found["class"].eq("died").all()
    assert_as_pooled(found, table)


def test_adjusted_for_hospital_it_is_the_fit_with_an_intercept_for_each(tmp_path):
    table, rng = trial(), np.random.default_rng(3)
    site = (rng.random(900) < 0.15 + 0.6 * (table["stage"] == "yes")) * 1 + table["smokes"]
    tables = (table[site == at] for at in range(3))
    settings = {"sites": None, "report__adjust_for": ["age", "arm", "grade"]}
    run, found = run_on(tmp_path, *tables, report__adjust_for_site=True, **settings)
    sites = pd.get_dummies(site, prefix="site", drop_first=True, dtype=float)
    assert_as_pooled(found, table, terms_of(table).drop(columns="smokes").join(sites))
    assert run.metrics["inference"]["by_site"]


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
        (lambda t: t.assign(stage=np.where(t["age"] > 60, "yes", "no")), "separate"),
    ],
)
def test_without_a_sound_fit_there_is_a_reason_and_no_figure(tmp_path, change, reason):
    run, found = run_on(tmp_path, change(trial(300)), split__test=0, report__enabled=True)
    assert found[["per_unit", "low", "high", "p_value"]].isna().all(axis=None)
    assert found["note"].str.contains(reason).all()
    page = html.unescape((run.folder / "report.html").read_text())
    assert run.metrics["inference"]["withheld"] in page


def test_a_few_test_patients_of_a_class_do_not_join(tmp_path):
    table = trial().assign(part="train")
    table.loc[table.index % 5 == 0, "part"] = "validation"
    table.loc[table.groupby("stage").head(2).index, "part"] = "test"
    run, _ = run_on(tmp_path, table, split__column="part")
    assert sum(run.metrics["inference"]["patients"]) == len(table) - 4


def test_a_site_that_has_left_since_the_linear_member_ends_the_phase(tmp_path):
    def leave(site, message, answer):
        return None if site == 1 and kind_of(message) == "RegressionCounts" else answer()

    settings = LINEAR | {"sites": 5, "federation__wait": 0, "report__enabled": True}
    run = study_on(tmp_path, trial(), intercept=leave, **settings)
    assert "odds ratios phase was skipped" in run.metrics["warnings"][-1]
    assert not (run.folder / "odds_ratios.csv").exists()
    assert "odds ratios</caption>" not in (run.folder / "report.html").read_text()


def test_each_of_more_classes_is_compared_with_the_first(tmp_path):
    table = trial(1500)
    table.loc[(table["stage"] == "no") & (table.index % 3 == 0), "stage"] = "unsure"
    run, found = run_on(tmp_path, table, report__enabled=True)
    assert found["against"].eq("no").all()
    for stage in ("unsure", "yes"):
        assert_as_pooled(found[found["class"] == stage], table[table["stage"].isin(["no", stage])])
    assert (run.folder / "report.html").read_text().count("Odds ratio (log scale)") == 2


def test_epsilon_has_none():
    assert "odds ratios" in phases_of(Study(target="stage"))
    assert "odds ratios" not in phases_of(Study(target="stage", privacy={"epsilon": 1}))


def test_a_few_patients_further_rows_with_no_test_patients_to_hide_them_give_no_sums(tmp_path):
    table = trial()
    further = pd.concat([table[table["stage"] == "no"][:60], table[table["stage"] == "yes"][:2]])
    table = pd.concat([table, further.assign(age=50.0)])
    (run, found), seen = record(lambda: run_on(tmp_path, table, split__test=None))
    assert "several rows" in run.metrics["inference"]["withheld"]
    assert found["per_unit"].isna().all()
    assert [each.request.terms for each in of_kind(seen, RegressionCounts)] == [()]
    assert not any(isinstance(each.request, RegressionSum) for each in seen)


def with_outcome(table, family):
    """Three sites' tables, whose column `value` is a time with ties or a continuous outcome."""
    rng, site = np.random.default_rng(2), table.index % 3
    predictor = terms_of(table) @ [0.02, -0.7, 0.3, 0.8, 0] + site / 2
    if family == "cox":  # smoking harms early and protects late
        times = (rng.exponential(size=len(table)) / np.exp(predictor - 2)) ** (1 + table["smokes"])
        table = table.assign(value=np.ceil(4 * times).clip(upper=12), stage="yes")
        table.loc[(times > 3) | (rng.random(len(table)) < 0.2), "stage"] = "no"
    else:
        table = table.assign(value=predictor + 0.2 * rng.normal(size=len(table)))
    return [table[site == at] for at in range(3)]


OUTCOMES = {
    "logistic": {"ignore": ["value"]},
    "cox": {"outcome__time": "value"},
    "least squares": {"target": "value", "ignore": ["stage"]},
}


def run_as(folder, family, **settings):
    tables = with_outcome(trial(), family)
    settings |= OUTCOMES[family] | {"sites": None, "report__adjust_for_site": True}
    return study_on(folder, *tables, **LINEAR | settings), tables


def stratified_cox(tables):
    strata = [
        (own["value"].to_numpy(), own["stage"].to_numpy() == "yes", terms_of(own).to_numpy())
        for own in tables
    ]
    return maximum(lambda at: sum(efron(*outcome, terms @ at) for *outcome, terms in strata), 5)


def test_dealing_one_table_to_sites_does_not_bias_its_hazard_ratios(tmp_path):
    table = trial(3000)
    rng = np.random.default_rng(3)
    times = rng.exponential(size=len(table)) / np.exp(terms_of(table) @ [0.02, -1, 0.5, 1.5, 1] - 2)
    table = table.assign(value=times.clip(upper=1).round(3) + 0.001)
    table["stage"] = np.where(times < 1, "yes", "no")
    run = study_on(tmp_path, table, **LINEAR | OUTCOMES["cox"])
    found = pd.read_csv(run.folder / "hazard_ratios.csv")
    assert_near(np.log(found[["per_unit", "low", "high"]]), *stratified_cox([table]))


@pytest.mark.parametrize("asked", [{"partition__method": "dirichlet"}, {"partition__alpha": 0.1}])
def test_sites_that_were_dealt_by_outcome_give_no_hazard_ratios(tmp_path, asked):
    table = pd.concat(with_outcome(trial(), "cox"))
    run = study_on(tmp_path, table, **LINEAR | OUTCOMES["cox"] | asked)
    assert "dealt to the sites by their outcome" in run.metrics["inference"]["withheld"]
    assert not run.metrics["inference"]["hazard_ratios"]


def test_hazard_ratios_are_those_of_a_stratified_cox_model(tmp_path):
    run, tables = run_as(tmp_path, "cox")
    found = pd.read_csv(run.folder / "hazard_ratios.csv")
    assert_near(np.log(found[["per_unit", "low", "high"]]), *stratified_cox(tables))
    assert "changes over time for 'smokes' (" in run.metrics["inference"]["cautions"][0]
    assert found.loc[found["proportional_hazards_p"] < 0.001, "input"].tolist() == ["smokes"]
    described = run.metrics["table1"]["characteristics"][-1]
    by_end = pd.concat(tables).groupby("stage")["value"]
    assert described["name"] == "Follow-up (value)"
    assert described["amount"]["mean"][1:] == pytest.approx(by_end.mean().tolist(), abs=0.1)
    assert described["amount"]["median"][1:] == by_end.median().tolist()


def test_a_competing_event_ends_the_follow_up(tmp_path):
    tables = with_outcome(trial(), "cox")
    for own in tables:
        own.loc[own["stage"].eq("no") & (own["value"] < 12), "stage"] = "died"
    outcome = {"outcome__time": "value", "outcome__competing": ["died"], "sites": None}
    run = study_on(tmp_path, *tables, **LINEAR | outcome)
    found = pd.read_csv(run.folder / "hazard_ratios.csv")
    assert_near(np.log(found[["per_unit", "low", "high"]]), *stratified_cox(tables))
    assert any("cause-specific" in caution for caution in run.metrics["inference"]["cautions"])


def test_a_skewed_targets_coefficients_are_still_those_of_least_squares(tmp_path):
    table, rng = trial(3000).drop(columns="stage"), np.random.default_rng(1)
    design = np.column_stack([terms_of(table), np.ones(3000)])
    table["cost"] = np.exp(
        design @ [0.02, 0.5, 0, 0.3, 0, 3] + rng.normal(0, 1.3, 3000).clip(max=3.6)
    )
    run = study_on(tmp_path, table, target="cost", **LINEAR)
    slopes, (squares,), *_ = np.linalg.lstsq(design, table["cost"])
    errors = (np.linalg.inv(design.T @ design).diagonal() * squares / (3000 - 6)) ** 0.5
    assert_near(pd.read_csv(run.folder / "coefficients.csv"), slopes[:5], errors[:5])


def test_coefficients_are_those_of_least_squares(tmp_path):
    run, tables = run_as(tmp_path, "least squares")
    table = pd.concat(tables)
    design = np.column_stack([terms_of(table), np.eye(3)[table.index % 3]])
    slopes, (squares,), *_ = np.linalg.lstsq(design, table["value"])
    errors = (np.linalg.inv(design.T @ design).diagonal() * squares / (900 - 8)) ** 0.5
    found = pd.read_csv(run.folder / "coefficients.csv")
    assert_near(found, slopes[:5], errors[:5])
    described = run.metrics["table1"]["characteristics"][-1]
    figures = [described["amount"][name][0] for name in ("mean", "sd", "median")]
    assert described["name"] == "value"
    assert figures == pytest.approx(
        table["value"].agg(["mean", "std", "median"]).tolist(), abs=0.02
    )


@pytest.mark.parametrize("family", ["logistic", "cox", "least squares"])
def test_one_more_patient_stays_within_the_bounds_by_site(tmp_path, family):
    (_, (table, *_)), seen = record(lambda: run_as(tmp_path, family))
    table = table[:60].assign(**{PART_COLUMN: int(Part.TRAIN)}).astype({"patient_id": float})
    odd = [
        table[:1].assign(patient_id=-1, age=age, smokes=1.0, stage=stage, value=value)
        for age, stage, value in product([-1e9, 1e9], ["no", "yes"], [0.0, 1e3])
    ]
    last = {type(each.request): each for each in seen if isinstance(each.request, RegressionSum)}
    for each in last.values():
        cohorts = (
            Cohort.of("table", each.setup.reading, pd.concat([table, added], ignore_index=True))
            for added in [table[:0], *odd]
        )
        site = Site(tmp_path, tmp_path)
        before, *after = (summands(each.request, Session(site, each.setup, c)) for c in cohorts)
        for name, summand in each.request.summands(each.setup.inputs).items():
            changes = np.abs([own[name] - before[name] for own in after])
            assert changes.any() and (changes <= summand.bound * 1.001).all(), name
