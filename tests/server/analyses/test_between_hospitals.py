"""Hospitals' AUC and calibration over a federation, and headlines that pooling would flatter."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from flame_common.model import load_model
from flame_server.output.report.classes.finding import find
from flame_server.output.report.shared_copy import shared_results
from flame_server.output.terminal import show_results
from flame_server.output.validation import validation_of
from support.local import kind_of, study_on
from support.sites import audit_entries, deploy, make_sites, set_policy

LINEAR = {
    "target": "ill",
    "network__model": "none",
    "trees__mode": "none",
    "linear__enabled": True,
    "linear__penalty": 1,
    "split__test": None,
    "split__column": "part",
}


def hospital(seed, severity, rows=300):
    """The marker tells the hospitals apart better than it does one hospital's patients."""
    rng = np.random.default_rng(seed)
    marker = rng.normal(severity, 0.7, rows)
    ill = (rng.random(rows) < expit(marker)).astype(int)
    return pd.DataFrame({"marker": marker, "ill": ill, "part": np.resize(["train", "test"], rows)})


def own_auc(model, table):
    return roc_auc_score(table["ill"], model.predict_proba(table)[:, 1])


TABLES = [hospital(seed, severity) for seed, severity in enumerate([-1.8, -1, 0, 1, 1.8])]


@pytest.fixture(scope="module")
def one_releasing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("five")
    sites = make_sites(folder, TABLES)
    set_policy(sites[1], release_metrics=True)
    return folder / "run", deploy(folder / "run", sites, **LINEAR, report__enabled=True)


def test_the_headline_is_no_better_than_the_best_hospital(one_releasing, caplog):
    run, metrics = one_releasing
    test, tested = metrics["test"], [table.query("part == 'test'") for table in TABLES]
    aucs = [own_auc(load_model(run), table) for table in tested]
    sizes = np.array([1 / (1 / table["ill"].value_counts()).sum() for table in tested])
    assert test["models"]["fused"]["roc_auc"] > max(aucs) + 0.02
    headline = test["headline_auc"]
    assert headline["value"] == pytest.approx(np.average(aucs, 0, sizes / (sizes + 50)), abs=0.006)
    assert headline["within_hospitals"] and test["hospitals"]["figures"]["roc_auc"]["spread"]
    shown = f"{headline['value']:.2f}"
    assert f"ROC-AUC of {shown}" in find(metrics, "1", validation_of(metrics)).headline
    assert f"ROC-AUC within a hospital</span><b>{shown}" in (run / "report.html").read_text()
    with caplog.at_level(logging.INFO, "flame"):
        show_results(metrics)
    assert f"ROC-AUC is {shown} within a hospital" in caplog.text


def test_only_a_site_that_releases_its_figures_is_named_and_only_to_the_admin(one_releasing):
    run, metrics = one_releasing
    ((name, own),) = metrics["test"]["hospitals"]["released"].items()
    expected = own_auc(load_model(run), TABLES[1].query("part == 'test'"))
    assert (name, own["roc_auc"]["value"]) == ("site-002", pytest.approx(expected, abs=1e-3))
    copy = shared_results(run)
    assert json.loads(copy["metrics.json"])["test"]["hospitals"]["released"] == {}
    assert ">site-002</text>" in (run / "report.html").read_text()
    assert b">site-002</text>" not in copy["report.html"]


def test_a_figure_that_subtraction_would_show_is_withheld_and_the_headline_says_so(tmp_path):
    sites = make_sites(tmp_path, TABLES[1:4])
    set_policy(sites[0], release_metrics=True)
    metrics = deploy(tmp_path / "run", sites, **LINEAR)
    assert not any(each["mean"] for each in metrics["test"]["hospitals"]["figures"].values())
    assert [entry["request"] for entry in audit_entries(sites[1])].count("HospitalTerms") == 1
    assert "over the hospitals pooled" in find(metrics, "1", validation_of(metrics)).headline


def test_no_terms_are_summed_once_a_site_that_was_counted_has_left(tmp_path):
    def lose_one(site, message, answer):
        is_second = kind_of(message) == "HospitalTerms" and "roc_auc" in str(
            message.content["fields"]
        )
        return None if site == 4 and is_second else answer()

    sites = make_sites(tmp_path, TABLES[:4])
    settings = {"federation__quorum": 3, "federation__wait": 0, **LINEAR}
    test = deploy(tmp_path / "run", sites, lose_one, **settings)["test"]
    assert "A site left" in test["hospitals"]["withheld"] and test["headline_auc"]


def test_two_unlike_held_out_hospitals_are_not_pooled_into_a_better_figure(tmp_path):
    run = study_on(tmp_path, *TABLES, split__held_out=["hospital-1", "hospital-5"], **LINEAR)
    held_out, aucs = run.metrics["held_out"], [own_auc(run.model, TABLES[n]) for n in (0, 4)]
    headline = held_out["headline_auc"]["value"]
    assert min(aucs) - 0.01 < headline < max(aucs) + 0.01 < held_out["models"]["fused"]["roc_auc"]
    assert (
        f"ROC-AUC of {headline:.2f}"
        in find(run.metrics, "1", validation_of(run.metrics)).points["At other hospitals"]
    )
    # Each of the two could subtract its own figure, and three could solve a spread.
    copy = json.loads(shared_results(run.folder)["metrics.json"])
    assert not (copy["held_out"] and copy["held_out"]["hospitals"]["figures"]["roc_auc"]["mean"])
    own, shared = (each["test"]["hospitals"]["figures"]["roc_auc"] for each in (run.metrics, copy))
    assert own["spread"] and shared["mean"] and not shared["spread"]


def test_sites_that_were_dealt_from_one_table_are_not_compared(tmp_path):
    test = study_on(tmp_path, pd.concat(TABLES[:2]), sites=3, **LINEAR).metrics["test"]
    assert "by construction" in test["hospitals"]["withheld"]
    assert test["headline_auc"]["value"] == test["models"]["fused"]["roc_auc"]
