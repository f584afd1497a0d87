"""What a hospital receives with the model, and the page that it makes for itself."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from flame_client.answers.alone import OwnComparison
from flame_client.answers.own_figures import Scored, gain_intervals
from flame_client.results import OWN_PAGE
from flame_client.results.inert import HEAD, inert_page, inert_table
from flame_client.results.own_page import verdict
from flame_common.computations.control import MAX_RESULT_BYTES, Deliver
from flame_server import load_model
from flame_server.output.report import write_report
from flame_server.output.report.shared_copy import shared_results
from support.sites import deploy, make_sites, set_policy
from support.tables import patients


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    tables = [patients(240, seed).assign(part=["train", "test"] * 120) for seed in range(4)]
    tables[0]["only_here"] = np.arange(240) % 7
    sites = make_sites(folder, tables)
    for site in (sites[0], sites[3]):
        set_policy(site, release_metrics=True)
    settings = {"network__model": "none", "linear__enabled": True, "sites_alone": True}
    settings |= {"split__column": "part", "split__held_out": ["site-004"]}
    deploy(folder / "run", sites, report__enabled=True, **settings)
    return folder / "run", [next(Path(s["state"]).glob("models/*/")) for s in sites], tables


def test_every_site_gets_the_report_and_tables_and_can_draw_the_report_again(finished, tmp_path):
    run, received, _ = finished
    for folder in received:
        assert (folder / "odds_ratios.csv").read_bytes() == (run / "odds_ratios.csv").read_bytes()
        assert "<svg" in (folder / "report.html").read_text() and (folder / OWN_PAGE).exists()
    copy = shutil.copytree(received[1], tmp_path / "copy")
    (copy / "report.html").unlink()
    write_report(copy)
    assert "hospitals&#39; copy" in (copy / "report.html").read_text()


def test_no_site_gets_anothers_own_figures(finished):
    run, received, _ = finished
    full, shared = (json.loads((f / "metrics.json").read_text()) for f in (run, received[1]))
    assert list(full["test"]["hospitals"].pop("released")) == ["site-001"]
    assert not shared["test"]["hospitals"].pop("released") and shared["test"] == full["test"]
    assert full["sites_alone"] and "sites_alone" not in shared
    assert full["held_out"] and not shared["held_out"]
    for private in ("only_here", "Each site alone"):
        assert not [f for f in received[1].iterdir() if private.encode() in f.read_bytes()]
    assert all(text in (run / "report.html").read_text() for text in ("only_here", "site alone"))


def test_a_sites_page_has_its_own_patients_figures(finished):
    run, received, tables = finished
    model, test = load_model(run), tables[1][tables[1]["part"] == "test"]
    probabilities = model.predict_proba(test)
    aucs = [
        roc_auc_score(test.stage == c, probabilities[:, n]) for n, c in enumerate(model.classes_)
    ]
    page = (received[1] / OWN_PAGE).read_text()
    assert page.count(f"<td>{np.mean(aucs):.3f}</td>") >= 2
    assert "interval of the gain" in page and "too few scored patients" not in page
    assert "was held out of training" in (received[3] / OWN_PAGE).read_text()


def test_a_site_sees_its_exact_column_of_table_1_which_stays_with_it(finished):
    run, received, tables = finished
    assert (received[1] / "table1.csv").read_bytes() == (run / "table1.csv").read_bytes()
    overall = pd.read_csv(run / "table1.csv").query("characteristic == 'volume'")["Overall"]
    for folder, table in zip(received, tables, strict=True):
        page, gaps = (folder / OWN_PAGE).read_text(), table["volume"].isna()
        own = f"{table['volume'].mean():,.0f} ({table['volume'].std():,.0f})"
        assert f"<td>{own}</td><td>{overall.iloc[0]}</td>" in page
        assert f"<td>{gaps.sum()} ({gaps.mean():.1%})</td><td>{overall.iloc[2]}</td>" in page
        assert "<td>240</td><td>720</td>" in page
        assert not [f for f in run.iterdir() if f.is_file() and own.encode() in f.read_bytes()]


@pytest.mark.parametrize(
    "files", [{"../kit.yaml": b""}, {"run.bat": b""}, {"report.html": bytes(MAX_RESULT_BYTES + 1)}]
)
def test_results_have_fixed_names_and_a_size_limit(finished, files):
    model = load_model(finished[0])
    with pytest.raises(ValueError, match="unknown name, or is too large"):
        Deliver.carrying(model).with_results(files).check(model.manifest.inputs)


def test_the_report_loses_nothing_that_it_draws_with(finished):
    def markup_of(page):
        found, parser = set(), HTMLParser()
        parser.handle_starttag = lambda tag, pairs: found.update([tag, *dict(pairs)])
        parser.feed(page)
        return found

    page = shared_results(finished[0])["report.html"].decode()
    lost = markup_of(page) - markup_of(inert_page(page))
    assert lost <= {"head", "body", "link", "rel", "href", "type"}


HOSTILE = [
    "<script>alert(1)</script>",
    '<img src="//host.invalid/x" onerror="alert(1)">',
    '<meta http-equiv="refresh" content="0;url=//host.invalid">',
    '<link rel="dns-prefetch" href="//host.invalid">',
    '<a href="javascript:alert(1)" ping="//host.invalid">',
    '<iframe srcdoc="<script>alert(1)</script>">',
    '<svg><style><img src=x onerror="alert(1)"></style>',
    '<svg><a><set attributeName="href" to="//host.invalid"/>',
    '<p title="</style><script>" class=\'" onclick="alert(1)\'>',
    *("<style>", "</style>", "<title>", "<!--", "-->", "<![CDATA[", "<", '"', "<p "),
]


@given(st.lists(st.sampled_from(HOSTILE), max_size=6))
def test_a_hostile_page_keeps_no_way_to_run_or_load_anything(pieces):
    page = inert_page("".join(pieces))
    assert page.startswith(HEAD) and "default-src 'none'" in HEAD
    for tag in page.removeprefix(HEAD).split("<")[1:]:
        name, *_ = (tag := tag.partition(">")[0]).strip("/").split()
        assert name in {"img", "a", "svg", "style", "title", "p"}
        assert not [word for word in tag.split('"')[::2] if word.strip(" =/").endswith(_ACTIVE)]


_ACTIVE = ("src", "href", "ping", "onerror", "onclick")


def test_a_table_keeps_its_numbers_and_loses_its_formulas():
    plain = "name,value\nsex = F,-1.5e-05\n-,-inf\n"
    assert inert_table(plain) == plain
    assert inert_table('=a(),"@b",c;+d\n-1+e()') == "'=a(),\"'@b\",c;'+d\n'-1+e()"


def scored(labels, scores, patients=None):
    patients = np.arange(len(labels)) if patients is None else patients
    return Scored(labels, patients, scores, scores.argmax(axis=1))


def test_the_figures_are_scikit_learns_over_the_sites_own_classes():
    rng = np.random.default_rng(0)
    labels, scores = rng.choice([0, 1, 3], 200), rng.dirichlet(np.ones(4), 200).round(1)
    found, decided = scored(labels, scores).headline(), scores.argmax(axis=1)
    aucs = [roc_auc_score(labels == label, scores[:, label]) for label in (0, 1, 3)]
    assert found.roc_auc == pytest.approx(np.mean(aucs))
    assert found.accuracy == pytest.approx(accuracy_score(labels, decided))
    assert found.macro_f1 == pytest.approx(
        f1_score(labels, decided, labels=[0, 1, 3], average="macro")
    )
    assert scored(labels * 0, scores).headline().roc_auc is None


def test_the_interval_is_paired_and_by_patient():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 400)
    better = labels + rng.normal(0, 0.7, 400)
    both = [np.column_stack([1 - s, s]) for s in (better, better + rng.normal(0, 0.7, 400))]
    gains = gain_intervals(*(scored(labels, scores) for scores in both))
    differences = np.subtract(*((s.argmax(axis=1) == labels).astype(float) for s in both))
    half = 1.96 * differences.std() / 20
    assert gains["accuracy"] == pytest.approx(
        differences.mean() + np.array([-half, half]), abs=0.006
    )
    assert verdict(OwnComparison(gains=gains)).startswith("Joining paid")

    visits = np.repeat(np.arange(400), 5)
    repeated = gain_intervals(*(scored(labels[visits], s[visits], visits) for s in both))
    assert repeated["roc_auc"] == pytest.approx(gains["roc_auc"])
    same = gain_intervals(*[scored(labels, both[0])] * 2)
    assert same["roc_auc"] == (0, 0) and "no clear" in verdict(OwnComparison(gains=same))
    few = gain_intervals(*(scored(labels[:15], s[:15]) for s in both))
    assert "too few" in verdict(OwnComparison(gains=few))


def test_no_site_learns_the_name_of_a_column_that_few_have(tmp_path):
    tables = [patients(80, seed) for seed in range(4)]
    tables[0]["only_here"] = np.arange(80) % 7
    sites = make_sites(tmp_path, tables)
    metrics = deploy(tmp_path / "run", sites, network__model="none", linear__enabled=True)
    assert "only_here" in metrics["left_out"]
    received = [path for path in Path(sites[1]["state"]).rglob("*") if path.is_file()]
    assert "metrics.json" in {path.name for path in received}
    assert not [path for path in received if b"only_here" in path.read_bytes()]
