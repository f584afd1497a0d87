"""Each site learns whether joining paid, and tells only if its policy says so."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

from flame_client.answers import alone
from flame_server import load_model
from support.local import LocalGrid, kind_of
from support.sites import audit_entries, deploy, make_sites, set_policy
from support.tables import patients


def test_a_site_keeps_its_comparison_and_releases_it_only_by_policy(tmp_path):
    lopsided = patients(300, seed=3)
    lopsided["part"] = np.where(np.arange(300) < 100, "test", "train")
    lopsided = lopsided[(lopsided["part"] == "test") | (lopsided["stage"] == "CN")]
    usual = [patients(150, seed).assign(part=["train", "train", "test"] * 50) for seed in range(2)]
    tiny = patients(20, seed=4).assign(part=["test"] * 4 + ["train"] * 16)
    sites = make_sites(tmp_path, [lopsided, *usual, tiny])
    for site in (sites[0], sites[3]):
        set_policy(site, release_metrics=True)
    settings = {"network__model": "none", "split__column": "part", "sites_alone": True}
    released = deploy(tmp_path / "run", sites, **settings)["sites_alone"]

    assert list(released) == ["site-001"]  # the last has too few test patients
    assert (
        released["site-001"]["federated"]["macro_f1"]
        > released["site-001"]["alone"]["macro_f1"] + 0.3
    )
    assert "macro_f1" not in json.dumps(audit_entries(sites[1]))

    (kept,) = Path(sites[1]["state"]).glob("models/*-alone.json")
    own, test = json.loads(kept.read_text()), usual[0][usual[0]["part"] == "test"]
    predicted = load_model(tmp_path / "run").predict(test)
    assert own["federated"]["accuracy"] == pytest.approx(accuracy_score(test["stage"], predicted))
    assert own["federated"]["macro_f1"] == pytest.approx(
        f1_score(test["stage"], predicted, average="macro")
    )
    assert own["alone"]["roc_auc"] > 0.8


def test_a_site_that_is_too_slow_alone_does_not_cost_the_study(tmp_path):
    sites, is_busy = make_sites(tmp_path, [patients(150, seed) for seed in range(3)]), False

    def never_finishes(site, message, answer):
        nonlocal is_busy
        is_busy |= kind_of(message) == "TrainAlone"
        return None if is_busy and site == 1 else answer()

    settings = {"network__model": "none", "sites_alone": True, "importance_rows": 30}
    assert deploy(tmp_path / "run", sites, never_finishes, **settings)["importance"]
    assert [len(list(Path(s["state"]).glob("models/*/trees.txt"))) for s in sites] == [0, 1, 1]


def test_training_alone_gets_time_for_the_cohorts_size(tmp_path, monkeypatch):
    allowed, send = {}, LocalGrid.send_and_receive

    def noting(grid, messages, *, timeout):
        allowed[kind_of(messages[0])] = timeout
        return send(grid, messages, timeout=timeout)

    monkeypatch.setattr(LocalGrid, "send_and_receive", noting)
    sites = make_sites(tmp_path, [patients(3000, seed) for seed in range(3)])
    deploy(tmp_path / "run", sites, network__model="none", sites_alone=True)
    assert allowed.pop("TrainAlone") > 600
    assert set(allowed.values()) == {600}


def test_a_site_with_too_few_rows_for_any_split_still_gets_its_comparison(tmp_path):
    tables = [patients(rows, seed)[["age", "stage"]] for seed, rows in enumerate([150, 150, 21])]
    tables[2]["age"] = 70
    sites = make_sites(tmp_path, tables)
    deploy(tmp_path / "run", sites, network__model="none", sites_alone=True)
    (kept,) = Path(sites[2]["state"]).glob("models/*-alone.json")
    assert json.loads(kept.read_text())["alone"]["roc_auc"] == 0.5


def test_a_fault_in_training_alone_does_not_cost_a_site_its_model(tmp_path, monkeypatch, caplog):
    def out_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr(alone, "compare", out_of_memory)
    sites = make_sites(tmp_path, [patients(150, seed) for seed in range(3)])
    deploy(tmp_path / "run", sites, network__model="none", sites_alone=True)
    assert "own model could not be trained" in caplog.text
    assert {entry["sent"] for entry in audit_entries(sites[0])}.isdisjoint({"refusal"})
    assert all(list(Path(site["state"]).glob("models/*/trees.txt")) for site in sites)
