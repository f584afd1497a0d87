"""The report as a paper: its methods, equation, checklist, exports and the hospitals' copy."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from flame_common.model import load_model
from flame_server.output.report import shared_copy, write_report
from flame_server.output.report.checklist import CHECKLIST
from flame_server.output.report.exports import exports_of
from flame_server.preprocessing import Prepared
from flame_server.run.phases import ANALYSES
from flame_server.storage.metrics import HeldOutFigures, Metrics
from support.local import study_on
from support.pages import FORMULA, SCRIPT, STORED, Dashboard, copy_of, hostile_run
from support.tables import patients
from support.words import words_of

LINEAR = {
    "network__model": "none",
    "trees__mode": "none",
    "linear__enabled": True,
    "sites_alone": False,
    "report__enabled": True,
}


def two_classes(rows=400):
    table = patients(rows)
    return table.assign(stage=np.where(table.stage == "AD", "yes", "no"))


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    settings = LINEAR | {"split__test": None, "split__folds": 3, "sites_alone": True}
    return study_on(tmp_path_factory.mktemp("folded"), two_classes(), **settings)


def rows_of(file):
    return list(csv.reader(file.read_text("utf-8-sig").splitlines()))


def scores_by_hand(equation, patient):
    """As the report tells its reader to, from the printed digits alone."""
    _, intercept, *terms = equation
    total = np.array(intercept[2:-3], float)
    for column in dict.fromkeys(term[0] for term in terms):
        own, value = {term[1]: term for term in terms if term[0] == column}, patient[column]
        if "" in own:
            low, high, if_missing = map(float, own[""][-3:])
            value = if_missing if pd.isna(value) else min(max(value, low), high)
            total += value * np.array(own[""][2:-3], float)
            continue
        usual = next((term for term in own.values() if term[-1] == "this level"), None)
        term = usual if pd.isna(value) else own.get(value) or own.get("(any other)") or usual
        total += np.array(term[2:-3], float) if term else 0
    return total


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_reader_can_reproduce_the_linear_members_prediction(tmp_path, n_classes):
    table = two_classes() if n_classes == 2 else patients()
    table["ward"] = np.resize([*"aaaabbbccc", *"defgh"], len(table))
    table["ticked"] = np.resize(["checked", None, None], len(table))
    settings = {"preprocessing__max_levels": 3, "preprocessing__drop_first_level": n_classes == 3}
    run = study_on(tmp_path, table, **LINEAR | settings | {"trees__mode": "federated"})
    if n_classes == 3:  # the slope that the run finds may happen to be 1
        manifest = json.loads((file := run.folder / "model" / "model.json").read_text())
        manifest["calibrations"]["linear"]["slope"] = 0.8
        file.write_text(json.dumps(manifest))
        write_report(run.folder)
    model, equation = load_model(run), rows_of(run.folder / "report" / "equation.csv")
    new = table[:60].copy()
    new.loc[:4, "volume"], new.loc[5:9, "volume"], new.loc[10:14, "volume"] = 1e9, -1e9, np.nan
    new.loc[15:19, ["sex", "ward"]], new.loc[20:24, ["sex", "ward"]] = None, "unseen"
    scores = np.array([scores_by_hand(equation, patient) for _, patient in new.iterrows()])
    classes = list(model.manifest.inputs.classes)
    named = ["yes"] if n_classes == 2 else [h.removeprefix("For ") for h in equation[0][2:-3]]
    logits = np.zeros((len(new), n_classes))
    logits[:, [classes.index(name) for name in named]] = scores
    expected = model.probabilities("linear", model.table_of(new), "new")
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-4)
    assert n_classes == 2 or model.manifest.calibrations["linear"].slope != 1  # so it is included
    assert any(row[1] == "(any other)" for row in equation)


@pytest.mark.parametrize(
    ("weight", "said"),
    [(1, "This is the whole model"), (0.3, "has 30% of the weight"), (0, "has no weight")],
)
def test_the_equation_says_how_much_of_the_model_it_is(tmp_path, folded, weight, said):
    fusion = {"weights": {"trees": 1 - weight, "linear": weight}}
    write_report(run := copy_of(folded.folder, tmp_path / "run", fusion=fusion, test=None))
    assert said in words_of(run)


def test_events_per_parameter_count_the_rarer_class_and_each_free_term(folded):
    events = (two_classes().stage == "yes").sum()
    equation = rows_of(folded.folder / "report" / "equation.csv")[2:]
    free = sum(row[-1] != "this level" for row in equation)
    text = words_of(folded.folder)
    assert f"learnt from {events} patients of the rarer class, “yes”" in text
    assert f"has {free} parameters, which gives {events / free:.1f} events per" in text


def test_a_risk_model_opens_with_discrimination_calibration_and_net_benefit(folded):
    test = folded.metrics["test"]
    opening, fused = words_of(folded.folder).partition("Contents")[0], test["models"]["fused"]
    auc = f"{test['headline_auc']['value']:.2f}"
    assert f"“stage = yes” with a ROC-AUC of {auc}" in opening
    assert "in 3-fold cross-validation of 400 patients" in opening
    tiles = f"slope {fused['calibration_slope']:.2f} .*expected {fused['observed_expected']:.2f} "
    assert re.search(f"{tiles}.*Net benefit at .*Decision curve.*Discrimination", opening)
    dashboard = Dashboard(folded.folder).get("/live?run=run").text
    assert f"Cross-validated ROC-AUC</span><b>{auc}</b>" in dashboard
    assert "first fold only" in dashboard and "test row" not in dashboard.lower()


def test_a_cross_validated_report_speaks_of_no_test_rows(folded):
    text = words_of(folded.folder)
    assert not re.findall(r".{30}\btest (?:row|patient|set|figure)", text, re.IGNORECASE)
    assert "estimated by 3-fold cross-validation" in text and "without the first fold" in text
    assert "Validation was internal" in text and "“patient_id” (identifier)" in text
    assert "up to 0.5 of what one patient can add. This is not differential privacy" in text
    assert f"We used FLAME {folded.metrics['flame_version']}, with seed 0" in text


@pytest.mark.parametrize(
    ("settings", "says", "never"),
    [
        (
            {"split__test": None, "split__folds": "sites", "sites_alone": True},
            ["by leave-one-hospital-out cross-validation", "With split.folds=sites"],
            ["was internal", "test row", "release_metrics: true."],
        ),
        (
            {"split__test": 0.25, "privacy__cell_noise": 0, "include": ["age >= 0"]},
            ["on a test set of", "one split", "No sum carried protective", "met “age >= 0”"],
            ["cross-validat", "neural network", "boosted"],
        ),
        (
            {"split__test": 0, "split__held_out": ["c"]},
            ["on 100 held-out rows", "validated externally on 100 rows at 1 site"],
            ["was internal", "test row", "test set", "cross-validat"],
        ),
    ],
)
def test_the_methods_and_limitations_describe_this_run(tmp_path, settings, says, never):
    table = two_classes().assign(hospital=np.resize([*"abcd"], 400))
    run = study_on(tmp_path, table, site_column="hospital", **LINEAR | settings)
    text = words_of(run.folder)
    assert [phrase for phrase in says if phrase not in text] == []
    assert [phrase for phrase in never if phrase in text] == []


def test_the_checklist_has_every_item_and_points_only_to_sections_that_are_there(
    folded, tmp_path_factory
):
    lettered = {3: 3, 5: 2, 6: 3, 8: 3, 9: 3, 12: 7, 18: 6, 20: 3, 23: 2, 27: 3}
    numbers = [f"{n}{sub}" for n in range(1, 28) for sub in "abcdefg"[: lettered.get(n, 0)] or [""]]
    rows = [row for row in rows_of(folded.folder / "report" / "checklist.csv")[1:] if row[1]]
    assert [row[0] for row in rows] == numbers and len(numbers) == 52
    assert all(row[2] or row[3] == "Open" for row in rows)
    page = (folded.folder / "report.html").read_text()
    assert set(re.findall(r'<a href="#(.*?)"', page)) <= set(
        re.findall(r'section id="(.*?)"', page)
    )
    fullest = (hostile_run(tmp_path_factory.getbasetemp()).folder / "report.html").read_text()
    named = {name for items in CHECKLIST.values() for i in items for name in i.sections.split()}
    assert {n for n in named if f'id="{n}"' not in fullest} == {"held-out", "held-out-hospitals"}


def test_every_table_and_chart_is_a_file_in_which_text_stays_text(tmp_path_factory):
    run = hostile_run(tmp_path_factory.getbasetemp())
    page, folder = (run.folder / "report.html").read_text(), run.folder / "report"
    listed = [row[0] for row in rows_of(folder / "index.csv")[1:]]
    assert sorted([*listed, "index.csv"]) == sorted(file.name for file in folder.iterdir())
    tables, charts = ([n for n in listed if n.endswith(kind)] for kind in (".csv", ".svg"))
    assert len(tables) == page.count("<table")
    assert len(charts) == len(set(re.findall(r"<svg .*?</svg>", page, re.DOTALL)))
    for name in tables:
        rows = rows_of(folder / name)
        assert len(set(map(len, rows))) == 1, name
        assert not [cell for row in rows for cell in row if re.match(r"[=@]|[-+]\D", cell)], name
    assert {f"'{FORMULA}", SCRIPT} < {row[0] for row in rows_of(folder / "classes.csv")}
    auc = rows_of(folder / "members.csv")[-1][2]
    assert auc.startswith(f"{run.metrics['test']['models']['fused']['roc_auc']:.3f} (")
    for name in charts:
        tags = {each.tag.partition("}")[2] for each in ElementTree.parse(folder / name).iter()}
        assert "text" in tags and not tags & {"script", "img"}, name
    assert SCRIPT in "".join(ElementTree.parse(folder / "curves.svg").getroot().itertext())


def test_numbers_are_exported_as_numbers_and_names_as_they_are():
    page = """<section id="a"><h2>A</h2><table><tr><th>1,000</th><td>1,234</td><td>−0.5</td>
      <td class="text">1,2</td><td>−1 <small>(−2 to 0)</small></td></tr></table></section>"""
    (table,) = exports_of(page)
    assert table.data.decode("utf-8-sig") == '"1,000",1234,-0.5,"1,2",−1 (−2 to 0)\n'


def test_a_new_report_replaces_its_own_files_and_no_others(tmp_path, folded):
    run = copy_of(folded.folder, tmp_path / "run", test=None, sites_alone=None)
    (mine := run / "report" / "mine.csv").write_text("edited")
    assert (run / "report" / "calibration.svg").exists()
    write_report(run)
    assert mine.exists() and not (run / "report" / "calibration.svg").exists()


def test_every_key_of_metrics_is_either_shared_or_kept_back(folded):
    stored = [json.loads(f.read_text()) for f in STORED.parents[1].glob("*/run/metrics.json")]
    keys = {*Metrics.__annotations__, *(each.key for each in ANALYSES)}
    keys |= Prepared.model_fields.keys() - {"inputs", "min_sites"}
    figures = set(HeldOutFigures.__annotations__)
    for metrics in (folded.metrics, *stored):
        keys, figures = keys | metrics.keys(), figures | metrics["test"].keys()
    advice = "Decide in shared_copy.py whether every hospital may see these."
    assert not keys - shared_copy.SHARED - shared_copy.ADMIN_ONLY, advice
    assert not figures - shared_copy.SHARED_FIGURES, advice
    assert not shared_copy.SHARED & shared_copy.ADMIN_ONLY


def test_an_unknown_key_stays_with_the_admin_and_the_copy_has_the_equation(tmp_path, folded):
    test = folded.metrics["test"] | {"by_site": "secret"}
    run = copy_of(folded.folder, tmp_path / "run", by_site="secret", test=test)
    files = shared_copy.shared_results(run)
    assert b"secret" not in files["metrics.json"] and b'id="equation"' in files["report.html"]
