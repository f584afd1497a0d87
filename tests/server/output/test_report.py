"""What the report says. tests/e2e/test_pages.py opens it in a browser."""

import json
import logging
import re

import numpy as np
import pytest

from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_common.scoring import score_classifier
from flame_common.scoring.predictions import Predictions
from flame_server.output import report
from flame_server.output.charts import drawing
from flame_server.output.readings import on_calibration, on_net_benefit
from flame_server.output.report.classes.event import event_of
from flame_server.output.report.classes.finding import class_rows, find
from flame_server.output.terminal import show_figures
from flame_server.output.validation import Validation
from support.local import kind_of, study_on
from support.pages import STORED, Dashboard, copy_of, hostile_run
from support.scores import risks
from support.tables import patients
from support.words import words_of

TREES_ONLY = {"network__model": "none", "trees__rounds": 2, "sites": 2, "report__enabled": True}


def scored(labels, probabilities, classes):
    own = probabilities[None]
    return score_classifier(
        Predictions(labels, np.arange(len(labels)), own, own.argmax(2)).ask, classes, 0
    )


def finding_for(cells, event=None):
    pairs = np.repeat([(0, 0), (0, 1), (1, 0), (1, 1)], np.ravel(cells), axis=0)
    test = scored(pairs[:, 0], np.eye(2)[pairs[:, 1]], ("well", "ill"))
    metrics = {"target": "state", "privacy": {"epsilon": None}, "fusion": {"weights": {"trees": 1}}}
    finding = find({**metrics, "test": test}, event, Validation("split"))
    return " ".join([finding.headline, *finding.points.values()])


@pytest.mark.parametrize(
    ("cells", "phrases"),
    [
        (
            [[140, 10], [20, 30]],
            [
                "right 85% of the time, on 200 test rows; always answering “well” gets 75%",
                "“well” would be right for 75%, so the model is clearly better",
                "“ill” most of all: it finds 30 of 50 (60%), and takes 20 for “well”",
            ],
        ),
        (
            [[190, 0], [10, 0]],
            ["95% of the time", "do not show that", "“ill” has under 30 scored rows"],
        ),
        ([[720, 180], [20, 80]], ["its accuracy is no gain", "it finds 80% of each"]),
        ([[10, 0], [0, 10]], ["expect at least 83%", "Check that no column gives the answer"]),
        ([[9, 1], [0, 0]], ["only one class"]),
    ],
)
def test_the_finding_claims_no_more_than_the_counts_show(cells, phrases):
    text = finding_for(cells)
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_a_named_event_opens_with_discrimination_and_both_kinds_of_mistake():
    text = finding_for([[720, 180], [20, 80]], "ill")
    assert text.startswith("The model predicts “state = ill” with a ROC-AUC of 0.80 (0.7")
    assert "right for 80% of the rows. Always answering “well” would be right for 90%" in text
    assert "finds 80 of 100 “ill” (80%) and misses 20. It wrongly flags 180 of 900" in text
    assert "no better than chance" not in text
    assert "no better than chance" in finding_for([[50, 50], [10, 10]], "ill")


@pytest.mark.parametrize(
    ("classes", "event"),
    [
        (["disease", "no disease"], "disease"),
        (["0_no", "1_yes"], "1_yes"),
        (["stable", "converted"], "converted"),
        (["unsure", "Yes"], "Yes"),
        (["nodule", "cyst"], "cyst"),
        (["AD", "CN", "MCI"], None),
    ],
)
def test_the_event_is_what_the_labels_say_or_else_the_rarer_class(classes, event):
    for rows in ([90, 10], [10, 90]) if event != "cyst" else ([90, 10],):
        assert event_of({"classes": classes, "rows": {"train": rows}}) == event


@pytest.mark.parametrize(
    ("model", "phrases"),
    [
        ({"shift": 1.5}, ["risks are too low", "1 is ideal", "beats treating all or none at"]),
        ({"shift": -1, "slope": 0.5}, ["risks are too high", "too extreme"]),
        ({"slope": 2}, ["too moderate"]),
        ({"slope": -1}, ["Over no range of thresholds"]),
    ],
)
def test_the_finding_says_which_way_the_risks_are_off(model, phrases):
    test = scored(*risks(0, 1500, **model), ("well", "ill"))
    text = f"{on_calibration(test)} {on_net_benefit(test)}"
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_repeating_each_patients_row_does_not_narrow_a_classs_interval():
    def interval(repeats):
        pairs = np.repeat([(0, 0), (1, 0), (1, 1)], np.array([40, 10, 30]) * repeats, axis=0)
        test = scored(pairs[:, 0], np.eye(2)[pairs[:, 1]], ("well", "ill")) | {"patients": 80}
        return class_rows(test, is_noisy=False)[1].recall_interval

    assert [interval(1), interval(10)] == [pytest.approx((0.598, 0.858), abs=1e-3)] * 2


def test_an_earlier_releases_interval_of_no_width_is_widened():
    test = scored(np.arange(20) % 2, np.eye(2)[np.arange(20) % 2], ("well", "ill"))
    test["models"]["fused"]["intervals"]["accuracy"] = [1, 1]
    metrics = {"target": "state", "privacy": {"epsilon": None}, "fusion": {"weights": {"trees": 1}}}
    finding = find(metrics | {"test": test}, "ill", Validation("split"))
    assert "at least 84%" in finding.points["How sure"]


def opening_of(run):
    return words_of(run).partition("How good")[0]


def test_a_giveaway_is_first_and_a_lone_member_is_listed_once(tmp_path):
    table = patients()
    table = table.assign(drug=table.stage).rename(columns={"sex": "Sex_at_birth"})
    run = study_on(tmp_path, table, **TREES_ONLY, linear__enabled=False, sites_alone=False)
    assert re.search("'drug' alone all but gives.*far too good.*Accuracy", opening_of(run.folder))
    assert "Sex_at_birth" in run.metrics["test"]["subgroups"]
    figures = words_of(run.folder).partition("Measured ")[2].partition("Discrimination")[0]
    assert figures.count("Trees") == 1 and not re.search("Fused|fusion|Weight", figures)
    assert "against federated The study has sites_alone=false" in words_of(run.folder)


def test_absent_sites_are_named_first_with_the_phases_that_they_missed(tmp_path):
    run = copy_of(STORED.parents[1] / "format-2" / "run", tmp_path / "run")
    status = json.loads((run / "status.json").read_text())
    (run / "status.json").write_text(json.dumps(status | {"sites": status["sites"] | {"west": {}}}))
    rounds = [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]
    trees = [each for each in rounds if each["phase"] == "trees"]
    for each in trees[1:4]:
        each["sites"] = 2
    trees[1]["missing"] = {"east": "did not answer"}
    (run / "rounds.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in rounds))
    report.write_report(run)
    assert f"east was absent from: trees (3 of {len(trees)} rounds)." in opening_of(run)
    assert "west took no part in the study" in opening_of(run)


def test_a_tie_is_no_gain_and_no_released_figures_are_explained(tmp_path):
    def site(alone, federated):
        own = [{"macro_f1": f1, "accuracy": f1, "roc_auc": f1} for f1 in (alone, federated)]
        return {"rows": 50, "alone": own[0], "federated": own[1]}

    sites = {"a": site(0.838, 0.842), "b": site(0.7, 0.8), "c": site(0.8, 0.7)}
    report.write_report(run := copy_of(STORED, tmp_path / "run", sites_alone=sites))
    assert "higher at 1 of 3 sites, the same to two decimals at 1, and lower at 1" in words_of(run)
    report.write_report(run := copy_of(STORED, tmp_path / "none", sites_alone={}))
    assert "No site released them" in words_of(run)


def test_held_out_subgroups_show_with_an_interval_for_the_cases_found(tmp_path):
    pairs = np.repeat([(0, 0), (0, 1), (1, 0), (1, 1)], [30, 10, 10, 30], axis=0)
    test = scored(pairs[:, 0], np.eye(2)[pairs[:, 1]], ("ill", "well"))
    group = {"rows": 60, "accuracy": 0.8, "macro_f1": 0.8, "confusion": [[30, 10], [2, 18]]}
    held_out = test | {"names": ["far"], "subgroups": {"sex": {"F": group}}}
    figures = {"test": test, "held_out": held_out, "fusion": {"weights": {"trees": 1}}}
    cohort = {"classes": ["ill", "well"], "rows": {"train": [9, 9]}}
    report.write_report(run := copy_of(STORED, tmp_path / "run", **figures, **cohort))
    assert "F 60 80% (68–88%) 75% (60–86%) 90% (70–97%)" in words_of(run)
    assert re.search("At other hospitals [^:]* always answering “ill” gets 50%", words_of(run))


@pytest.mark.parametrize("name", ["study.yaml", "rounds.jsonl"])
def test_a_run_that_lacks_a_file_gets_no_report(tmp_path, name):
    run = copy_of(STORED, tmp_path / "run")
    (run / name).unlink()
    with pytest.raises(FlameError, match=f"{name} is missing"):
        report.write_report(run)
    assert not (run / "report.html").exists()
    if name == "study.yaml":  # a folder with no rounds is no run to the dashboard
        assert f"{name} is missing" in Dashboard(run).get("/report?run=run").text


def test_a_run_writes_every_part_of_the_report(tmp_path_factory):
    run = hostile_run(tmp_path_factory.getbasetemp())
    page, text = (run.folder / "report.html").read_text(), words_of(run.folder)
    expected = (
        "finding methods cohort table1 model equation features odds members curves calibration "
        "decisions classes subgroups hospitals sites limitations convergence fusion card checklist"
    )
    assert re.findall(r'<section id="(.*?)"', page) == expected.split()
    assert re.findall(r'<a href="#(.*?)"', page.partition("</nav>")[0]) == expected.split()[1:]
    assert page.count('<table class="matrix') == 5
    for name, model in run.metrics["test"]["models"].items():
        low, high = model["intervals"]["macro_f1"]
        assert f"{model['macro_f1']:.3f} ({low:.2f}–{high:.2f})" in text, name
        low, high = model["intervals"]["brier"]
        assert f"{model['brier']:.3f} ({low:.3f} to {high:.3f})" in text, name
    assert "McNemar" in text and "Decision curve" in text and "A new hospital" in text
    assert "Secure aggregation on" in text and "Differential privacy off" in text


def test_a_run_of_the_released_version_gets_a_report(tmp_path):
    report.write_report(run := copy_of(STORED, tmp_path / "run"))
    text = words_of(run)
    assert "on 60 test rows" in text and "17% network and 83% trees" in text
    assert "Training rows were pooled" in text and "No patient’s row" not in text


NO_PART, NOISE, NO_ROW = "no site’s part", "Noise on every total on", "No patient’s row"


def assert_card(run, says, never):
    text = words_of(run).rpartition("Model card")[2].partition("TRIPOD+AI checklist")[0]
    assert [phrase for phrase in says if phrase not in text] == [], text
    assert [phrase for phrase in never if phrase in text] == [], text


@pytest.mark.parametrize(
    ("settings", "says", "never"),
    [
        ({}, [NO_PART, NOISE, NO_ROW, "up to 0.5 of", "whether they took part"], ["less noise"]),
        ({"privacy__cell_noise": 0}, ["The totals were exact"], [NOISE]),
        ({"privacy__cell_noise": 0.1}, ["up to 0.1 of", "less noise than the default"], []),
        (
            {"privacy__secure_aggregation": False},
            ["saw each site’s own sums", "had only its share"],
            [NO_PART, "Only as totals"],
        ),
        ({"sites": 1}, ["a total is that site’s own"], [NO_PART, "several sites share"]),
        ({"trees__mode": "central"}, ["None of these covered the pooled rows"], [NO_PART, NO_ROW]),
    ],
)
def test_the_card_claims_only_the_protections_that_the_run_had(tmp_path, settings, says, never):
    assert_card(study_on(tmp_path, patients(), **TREES_ONLY | settings).folder, says, never)


@pytest.mark.parametrize(
    ("stored", "changes", "says"),
    [
        ("format-1", {}, "Totals from FLAME 0.1.0 were exact"),
        ("format-2", {}, "noise only to the trees’ histograms"),
        ("format-2", {"flame_version": "0.2.0", "begun_by": "0.1.0"}, "0.2.0 (begun by 0.1.0)"),
    ],
)
def test_the_card_of_an_earlier_release_claims_none_of_this_ones(tmp_path, stored, changes, says):
    run = copy_of(STORED.parents[1] / stored / "run", tmp_path / "run", **changes)
    report.write_report(run)
    assert_card(run, [says], [NOISE, NO_PART, "several sites share"])


def test_the_card_says_what_a_site_that_dropped_out_has_shown(tmp_path):
    def intercept(site, message, answer):
        return None if site == 1 and kind_of(message) == "Grow" else answer()

    settings = TREES_ONLY | {"sites": 4, "federation__wait": 0}
    run = study_on(tmp_path, patients(), intercept=intercept, **settings).folder
    assert_card(run, ["dropped out or refused (site-1)", "subtraction can show"], [NO_PART])


@pytest.mark.parametrize(
    ("change", "has_shown"),
    [({"sites": 2}, True), ({"missing": {"stranger": "was refused"}}, False)],
    ids=["away for a resume", "never in the study"],
)
def test_only_a_site_of_the_study_counts_as_absent(tmp_path, change, has_shown):
    run = copy_of(STORED.parents[1] / "format-2" / "run", tmp_path / "run")
    first, *rest = (run / "rounds.jsonl").read_text().splitlines(keepends=True)
    (run / "rounds.jsonl").write_text(json.dumps(json.loads(first) | change) + "\n" + "".join(rest))
    report.write_report(run)
    assert ("subtraction can show" in words_of(run)) is has_shown


def test_all_that_was_left_out_is_named_with_the_reason(tmp_path):
    table = patients().assign(
        part=np.resize(["train"] * 3 + ["validation", "test"], 400),
        lone=np.arange(400) == 7,
        MMSE_low=np.arange(400) % 3 == 0,
        copy=np.arange(400) % 3 == 0,
    )
    table.loc[:1, "stage"], table.loc[2, "stage"], table.loc[10:11, "smoker"] = "FTD", None, "pipe"
    run = study_on(tmp_path, table[:200], table[200:], split__column="part", **TREES_ONLY)
    text, left_out = words_of(run.folder), run.metrics["left_out"]
    assert {"patient_id", "lone"} <= left_out.keys() and run.metrics["warnings"]
    for name, why in left_out.items():
        assert name in text and why[1:] in text, (name, why)
    assert "All but the same as MMSE_low" in text
    assert all(warning in text for warning in run.metrics["warnings"])
    assert "No outcome recorded: 1" in text
    assert "Too few training patients to learn Class “FTD”" in text
    assert_card(run.folder, ["as one of AD, CN, MCI."], ["FTD,"])


def test_what_was_withheld_is_named_with_the_reason(tmp_path):
    table = patients(400).assign(ward=np.resize(["east"] * 40 + ["west"] * 39 + ["annex"], 400))
    table.loc[:14, "stage"] = "FTD"
    wards = {"ward": ["east", "west", "annex", "roof"]}
    split = {"split__column": "part", "ignore": "ward", "report__subgroups": wards}
    table["part"] = np.resize(["train"] * 3 + ["validation", "test"], 400)
    text = words_of(study_on(tmp_path, table, **split, **TREES_ONLY).folder)
    assert "curves are withheld for FTD: they would rest on fewer than 5 scored patients" in text
    assert "ROC-AUC is the mean over the other classes" in text
    assert re.search(r"Withheld, as there are fewer than 5 test patients[^:]*: annex\.", text)
    assert "found by subtraction: west." in text and "No figures for roof." in text
    assert "so they are approximate" in text


def test_subgroups_of_an_earlier_release_still_show(tmp_path):
    test = json.loads((STORED / "metrics.json").read_text())["test"]
    cells = test["models"]["fused"]["confusion"]
    group = {"rows": 40, "accuracy": 0.75, "macro_f1": 0.7, "confusion": cells}
    test["subgroups"] = {"sex": {"F": group, "M": None}}
    report.write_report(run := copy_of(STORED, tmp_path / "run", test=test))
    assert "F 40 75% (60–86%)" in words_of(run) and "No figures for M" in words_of(run)


def test_a_run_with_no_test_rows_says_that_it_is_untested(tmp_path):
    report.write_report(run := copy_of(STORED, tmp_path / "run", test=None))
    assert "trained, but not tested" in words_of(run) and "Accuracy" not in words_of(run)


def test_a_conversion_study_tested_only_on_held_out_sites(tmp_path):
    test = json.loads((STORED / "metrics.json").read_text())["test"] | {"names": ["north"]}
    conversion = {"years": 3, "landmark": 1, "censored": 41, "already_converted": 0}
    run = copy_of(STORED, tmp_path / "run", test=None, held_out=test, conversion=conversion)
    report.write_report(run)
    text = words_of(run)
    assert "gets conversion within 3 years right" in text and "too short 41 patients" in text
    assert "All these rows are from sites that took no part" in text
    assert "Held out of training: north" in text


def test_many_classes_and_columns_are_cut_down_to_what_can_be_read(tmp_path):
    rng, classes = np.random.default_rng(0), tuple(f"class {n}" for n in range(12))
    test = scored(rng.integers(11, size=300), rng.dirichlet(np.ones(12), 300), classes)
    run = copy_of(
        STORED,
        tmp_path / "run",
        classes=classes,
        rows={"train": [9] * 12},
        fusion={"weights": {"trees": 1}},
        test=test,
        held_out=test | {"names": ["far away"]},
        importance={f"column {n}": n / 100 for n in range(40)},
    )
    report.write_report(run)
    text = words_of(run)
    assert "eight commonest classes" in text and "took no part in training" in text
    assert "15 most influential of 40" in text and "column 39" in text and "column 24" not in text


def test_a_private_run_says_that_its_figures_are_noisy_and_shows_no_subgroup(tmp_path, caplog):
    settings = {"privacy__epsilon": 8, "classes": ["CN", "MCI", "AD"], **TREES_ONLY}
    run = study_on(tmp_path, patients(1500), privacy__seeded_noise=False, **settings)
    text = words_of(run.folder)
    assert "Differential privacy on ε = 8" in text and "drawn from noisy counts" in text
    test = run.metrics["test"]
    assert not {"subgroups", "mcnemar"} & test.keys()

    test["models"]["fused"]["intervals"]["roc_auc"] = [0.3, 1]
    report.write_report(swamped := copy_of(run.folder, tmp_path / "swamped", test=test))
    assert "lost in the noise" in words_of(swamped) and "Calibration" not in words_of(swamped)
    with caplog.at_level("INFO", "flame"):
        show_figures(test, "test rows", run.metrics)
    assert re.search(r"ROC-AUC +– +–\n", caplog.text) and "show through the noise" in caplog.text


def test_a_fault_in_a_chart_costs_only_the_report(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING, "flame"):
        patch.setattr(drawing, "_svg", lambda axes: 1 / 0)
        run = study_on(tmp_path, patients(), **TREES_ONLY)
    assert run.metrics["test"]["rows"] and load_model(run).members
    assert not (run.folder / "state").exists()  # so the sites have the model too
    assert f"`flame report {run.folder}` tries again" in caplog.text
    report.write_report(run.folder)
    assert "Model card" in words_of(run.folder)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no metrics.json"), ("{", "is damaged"), ('{"format_version": 99}', "newer FLAME")],
)
def test_a_folder_that_cannot_give_a_report_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "metrics.json").write_text(content)
    with pytest.raises(FlameError, match=message):
        report.write_report(tmp_path)
