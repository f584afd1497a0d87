"""What released versions stored still opens. tests/stored holds their files, on synthetic data."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from flame_client.gate.audit import AuditLog
from flame_common.settings_file import load_study
from flame_server import load_model
from flame_server.app import run_on
from flame_server.deployment import plan_run
from support.local import LocalGrid, rounds_of
from support.sites import make_sites
from support.tables import patients

STORED = Path(__file__).parent.parent / "stored" / "format-1"


def test_a_stored_model_predicts_what_it_did():
    model, then = load_model(STORED / "run"), pd.read_csv(STORED / "synthetic-predictions.csv")
    assert model.predict_proba(then) == pytest.approx(then.filter(like="p_").to_numpy(), abs=1e-6)
    assert list(model.predict(then)) == list(then["prediction"])


def test_a_stored_study_keeps_its_choices():
    study = load_study(STORED / "run" / "study.yaml")
    assert (study.trees.mode, study.trees.rounds, study.linear.enabled) == ("central", 4, False)


def test_a_stored_audit_log_verifies(tmp_path):
    log = AuditLog(shutil.copytree(STORED / "site-state", tmp_path / "state"))
    assert "Train" in {entry.request for entry in log.catch_up()}


def test_a_stored_unfinished_run_resumes_with_its_own_members(tmp_path):
    run = shutil.copytree(STORED / "unfinished-run", tmp_path / "run")
    plan_run(None, {}, run, resume=True)
    sites = make_sites(tmp_path, [patients(120, seed) for seed in range(3)])
    run_on(LocalGrid(sites), {"out": str(run), "sites": 3})
    assert [line["round"] for line in rounds_of(run)] == [1, 2, 3]
    assert list(load_model(run).members) == ["network"]
