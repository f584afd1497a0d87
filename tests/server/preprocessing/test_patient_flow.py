"""`include` rules through a whole study, a site's gate, and the finished model."""

import pandas as pd
import pytest

from flame_common.computations.inclusion import CountExcluded, CountFlow, ScreenRules
from flame_common.errors import FlameError
from flame_common.study import Study
from flame_server.commands.evaluate import evaluate_file
from flame_server.commands.predict import predict_file
from flame_server.output.charts.flow import boxes_of
from flame_server.output.report import write_report
from flame_server.preprocessing import prepare
from flame_server.preprocessing.inclusion import count_exclusions, step_starts
from flame_server.storage.record import RunRecord
from support.local import model_files, study_on
from support.sites import audit_entries, federate, make_sites, set_policy
from support.tables import patients, save
from support.transcript import of_kind, record

RULES = ["age >= 65", "smoker in (never, former)"]
FAST = {"network__model": "none", "trees__rounds": 3}


def eligible(table):
    return table.query("age >= 65 and smoker != 'current'")


@pytest.fixture(scope="module")
def table():
    table = patients(500)
    table.loc[::11, "stage"] = None
    return table


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return study_on(tmp_path_factory.mktemp("flow"), table, include=RULES, sites=3, **FAST)


def test_a_dealt_table_accounts_for_every_row(run, table):
    young, metrics = (table["age"] < 65).sum(), run.metrics
    steps = [(step["rules"], step["excluded"]) for step in metrics["exclusions"]]
    assert steps == [(RULES[:1], young), (RULES[1:], 500 - young - len(eligible(table)))]
    assert metrics["unlabelled"] == eligible(table)["stage"].isna().sum()
    assert sum(map(sum, metrics["rows"].values())) == eligible(table)["stage"].count()
    write_report(run.folder)
    page = (run.folder / "report.html").read_text()
    assert f"Excluded: {young} patients" in page and "“age &gt;= 65”" in page
    assert f"No outcome recorded: {metrics['unlabelled']}<" in page
    assert "500 patients, in 500 rows" in page


def test_rules_give_the_model_of_a_table_that_was_filtered_by_hand(run, table, tmp_path):
    by_hand = study_on(tmp_path, eligible(table), sites=3, **FAST)
    assert model_files(by_hand.folder)["trees.txt"] == model_files(run.folder)["trees.txt"]
    assert by_hand.metrics["unlabelled"] == run.metrics["unlabelled"]


def test_words_in_rows_that_are_left_out_change_nothing(tmp_path):
    table = patients(300).astype({"age": object, "score": object})
    table.loc[:39, ["age", "score"]] = "withdrew"
    table["ward"] = ["a", "b", "c"] * 100
    table.loc[:9, "ward"] = None
    run = study_on(tmp_path, table, include=["age != withdrew"], site_column="ward", **FAST)
    assert run.metrics["exclusions"][0]["excluded"] == 40
    assert {"age", "score"} <= set(run.model.number_columns)


def test_predict_scores_every_row_and_marks_those_outside(run, table, tmp_path):
    predict_file(run.folder, *save(tmp_path, table), tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")
    is_marked = found["warnings"].str.contains("Does not meet", na=False)
    assert list(found.index[~is_marked]) == list(eligible(table).index)
    assert found["prediction"].notna().all()
    assert list(run.model.warnings(table).str.contains("Does not meet")) == list(is_marked)


def test_evaluate_leaves_them_out(run, table, tmp_path):
    whole, chosen = (
        evaluate_file(run.folder, path, tmp_path / "out.json")
        for path in save(tmp_path, table, eligible(table))
    )
    assert whole["models"] == chosen["models"]
    assert sum(whole["excluded"].values()) == len(table) - len(eligible(table))


def test_a_table_may_lack_a_column_that_only_a_rule_reads(tmp_path, caplog):
    table = patients(300)
    rules = ["age >= 65", "stage != AD"]
    run = study_on(tmp_path, table, include=rules, ignore=["age"], sites=2, **FAST)
    (path,) = save(tmp_path / "new", table.drop(columns="age"))
    found = evaluate_file(run.folder, path, tmp_path / "out.json")
    assert found["rows"] == (table["stage"] != "AD").sum()
    predict_file(run.folder, path, tmp_path / "out.csv")
    assert "Does not meet" not in (tmp_path / "out.csv").read_text()
    assert caplog.text.count("'age >= 65', which is not checked") == 2


def test_histories_count_patients(tmp_path):
    table = patients(300)
    table.loc[:29, "stage"] = None
    visits = pd.concat([table.assign(year=0), table.assign(year=1, age=table["age"] + 1)])
    history = {"id": "patient_id", "visits": {"time": "year", "unit": "years"}}
    metrics = study_on(tmp_path, visits, include=RULES[:1], sites=2, **history, **FAST).metrics
    assert metrics["exclusions"][0]["text"] == f"{(table['age'] < 64).sum()} patients"
    assert metrics["unlabelled"] == (table["age"][:30] >= 64).sum()


def flow_of(run):
    return [list(box.lines) for box in boxes_of(RunRecord(run.folder).refresh())]


def test_a_long_table_is_counted_in_patients(tmp_path):
    first = patients(400).assign(visit=1)
    later = first.assign(visit=2, age=first["age"] + 3)
    first.loc[:199, "stage"], later.loc[:39, "stage"] = None, None
    table = pd.concat([first, later])
    run = study_on(tmp_path, table, id="patient_id", include=RULES, sites=3, **FAST)
    old = table.query("age >= 65")
    n_old, n_eligible, n_analysed = (
        rows["patient_id"].nunique()
        for rows in (old, eligible(table), eligible(table).dropna(subset="stage"))
    )
    read, young, smokers, kept, lost, analysed, split = flow_of(run)
    assert read[1] == "400 patients, in 800 rows"
    assert young[0] == f"Excluded: {400 - n_old} patients"
    assert smokers[0] == f"Excluded: {n_old - n_eligible} patients"
    assert kept[1] == f"{n_eligible} patients"
    assert lost[1] == f"No outcome recorded: {n_eligible - n_analysed}"
    assert analysed[0] == f"Analysed: {n_analysed} patients"
    for box in (analysed, split):
        assert sum(int(line.split()[-1]) for line in box[1:]) == n_analysed
    assert run.metrics["table1"]["patients"][0] == n_analysed


def test_the_flow_of_a_conversion_study_with_folds_and_a_held_out_site(tmp_path):
    table = patients(600).assign(stage="MCI", ward=[*"abcd"] * 150)
    later = table.assign(year=3, stage=["MCI"] * 300 + ["AD"] * 300)[40:]
    settings = {"id": "patient_id", "visits": {"time": "year", "unit": "years"}, **FAST}
    settings |= {"conversion": {"years": 3, "to_stage": ["AD"]}, "site_column": "ward"}
    settings |= {"split__test": None, "split__folds": 2, "split__held_out": ["d"]}
    run = study_on(tmp_path, pd.concat([table.assign(year=0), later]), **settings)
    read, lost, analysed, split, held_out = flow_of(run)
    assert (
        read[1] == "450 patients, in 870 visits"
        and lost[1] == "No follow-up after the landmark: 30"
    )
    assert analysed == ["Analysed: 420 patients", "censored: 195", "event: 225"]
    assert split[0] == "2-fold cross-validation"
    assert held_out[0] == "Held out: 140 further patients"


def test_the_rows_read_do_not_count_a_few_excluded_patients(sites):
    federation = federate(sites, include=["age != 104"])
    prepared, seen = record(lambda: prepare(federation, Study(target="stage")))
    assert prepared.flow.rows is None and "rows" not in of_kind(seen, CountFlow)[0].totals


def test_under_epsilon_nobody_is_counted(tmp_path):
    private = {"privacy__epsilon": 8, "trees__mode": "none", "network__rounds": 1}
    run, seen = record(lambda: study_on(tmp_path, patients(600), include=RULES, sites=1, **private))
    assert [step["excluded"] for step in run.metrics["exclusions"]] == [None]
    assert run.metrics["flow"] is None and "table1" not in run.metrics
    assert not of_kind(seen, ScreenRules) + of_kind(seen, CountExcluded)


def test_small_steps_join_a_neighbour():
    assert step_starts([1, 40, 30, 2], 5, 2) == (0, 2)
    assert step_starts([1, 2], 5, 2) == ()


@pytest.fixture
def sites(tmp_path):
    tables = [patients(100, seed) for seed in range(3)]
    tables[0].loc[0, "age"] = 104
    return make_sites(tmp_path, tables)


def flow(sites, *include, run="0"):
    federation = federate(sites, run=run * 32, include=include)
    return count_exclusions(federation.sum, federation.setup)


def test_a_rule_aimed_at_one_patient_gets_no_exact_count(sites):
    (step,), seen = record(lambda: flow(sites, "age != 104"))
    assert step.excluded is None and not of_kind(seen, CountExcluded)
    (step,) = flow(sites, "smoker = never", "age != 104", run="1")
    assert len(step.rules) == 2 and step.excluded > 100


def test_a_site_refuses_rules_that_differ_from_earlier_ones_by_a_few_patients(sites):
    flow(sites, "age >= 65")
    flow(sites, "age > 64", run="1")
    flow(sites, "age >= 75", run="2")
    with pytest.raises(FlameError, match="site-001: does not allow these `include` rules"):
        flow(sites, "age >= 65", "age < 100", run="3")
    (refusal, *_) = (entry for entry in audit_entries(sites[0]) if entry["sent"] == "refusal")
    assert refusal["include"] == ["age >= 65", "age < 100"]
    set_policy(sites[0], min_difference=1)
    flow(sites, "age >= 65", "age < 100", run="4")


@pytest.mark.parametrize(
    ("policy", "rule", "said"),
    [
        ({"allow_include": False}, "age > 60", "does not allow these `include` rules"),
        ({"forbidden_columns": ["Smoker"]}, "smoker = never", "does not allow the column 'smoker'"),
        ({}, "patient_id != 10001", "does not allow the column 'patient_id'"),
        ({"min_cohort": 80}, "sex = F", "has too few patients"),
        ({}, "age = 104", "has too few patients"),
        ({}, "age = 105", "has too few patients"),
    ],
)
def test_policy(sites, policy, rule, said):
    set_policy(sites[0], **{"min_cohort": 10, **policy})
    with pytest.raises(FlameError, match=said):
        flow(sites, rule)
    assert {entry["sent"] for entry in audit_entries(sites[0])} == {"keys", "refusal"}
