"""What released versions stored still opens. tests/stored holds their files, on synthetic data."""

import json
import logging
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors

from flame_client.commands import audit as audit_report
from flame_client.gate.audit import AuditLog
from flame_client.site.policy import Policy
from flame_common.data.cohort import Cohort
from flame_common.data.mapping import SiteMapping
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, certificate_fault
from flame_common.study import CohortSettings
from flame_common.study.file import load_study
from flame_server import cli, load_model
from flame_server.app import run_on
from flame_server.commands.evaluate import evaluate_file
from flame_server.compare.comparison import compare
from flame_server.federation.authority import Authority
from flame_server.federation.roster import Roster
from flame_server.run.checkpoint import Checkpoint
from flame_server.run.planning import plan_run
from flame_server.storage.folder import RunFolder
from support.local import LocalGrid, rounds_of
from support.pages import Dashboard
from support.sites import audit_entries, federate, make_sites
from support.tables import patients

FIRST, SECOND = (Path(__file__).parents[1] / "stored" / f"format-{n}" for n in (1, 2))
each_release = pytest.mark.parametrize("stored", [FIRST, SECOND], ids=lambda folder: folder.name)


@pytest.fixture
def second(tmp_path):
    """A copy that may be written to."""
    return shutil.copytree(SECOND, tmp_path / SECOND.name)


@each_release
def test_a_stored_model_predicts_what_it_did(stored):
    model, then = load_model(stored / "run"), pd.read_csv(stored / "synthetic-predictions.csv")
    assert model.predict_proba(then) == pytest.approx(then.filter(like="p_").to_numpy(), abs=1e-6)
    assert list(model.predict(then)) == list(then["prediction"])


def test_a_stored_network_that_got_no_weight_predicts_what_it_did():
    alone = load_model(SECOND / "run").with_manifest(weights={"network": 1.0})
    then = pd.read_csv(SECOND / "synthetic-predictions.csv")
    expected = then.filter(like="network_").to_numpy()
    assert alone.predict_proba(then) == pytest.approx(expected, abs=1e-5)


def test_a_stored_study_keeps_its_choices():
    study = load_study(FIRST / "run" / "study.yaml")
    assert (study.trees.mode, study.trees.rounds, study.linear.enabled) == ("central", 4, False)


def test_a_stored_run_gets_its_report_and_shows_on_the_dashboard(second):
    run = second / "run"
    assert not cli.main(["report", str(run)])
    web = Dashboard(run, second / "unfinished-run")
    fused = json.loads((run / "metrics.json").read_text())["test"]["models"]["fused"]
    for page in ((run / "report.html").read_text(), web.get("/report?run=run").text):
        assert f"{fused['roc_auc']:.3f}" in page
    overview = web.get("/").text
    assert all(word in overview for word in ("unfinished-run", "north", "east", "south"))


def test_a_stored_conversion_model_predicts_and_is_evaluated_as_classes(second, caplog):
    run, visits, out = (
        second / "conversion" / n for n in ("run", "synthetic-visits.csv", "now.csv")
    )
    assert not cli.main(["predict", str(run), str(visits), "--out", str(out)])
    then = pd.read_csv(out.with_name("synthetic-predictions.csv"))
    columns = ["id", "prediction", "p_stable", "p_converted"]
    pd.testing.assert_frame_equal(pd.read_csv(out)[columns], then[columns], atol=1e-6)

    found = evaluate_file(run, visits, out.with_suffix(".json"))
    assert found["rows"] == found["conversion"]["stable"] + found["conversion"]["converted"]
    assert found["models"]["fused"]["roc_auc"] > 0.9 and "risks are too high" in caplog.text
    assert not cli.main(["report", str(run)])
    assert "follow-up ended too early are left out" in (run / "report.html").read_text()


def test_an_unfinished_conversion_run_says_why_it_cannot_resume(second):
    run = second / "conversion" / "unfinished-run"
    assert load_study(run / "study.yaml").outcome.stated_kind == "survival"
    with pytest.raises(FlameError, match=r"without its censored patients.*Start it again"):
        plan_run(None, {}, run, resume=True)
        run_on(LocalGrid([]), {"out": str(run), "sites": 3})


def test_a_stored_comparison_gets_its_page_again(second):
    folder = second / "comparison"
    then = pd.read_csv(folder / "results.csv", index_col="model")
    (folder / "report.html").unlink()
    compare(folder / "study.yaml", {}, folder)
    now, page = pd.read_csv(folder / "results.csv", index_col="model"), folder / "report.html"
    assert set(now.index) == set(then.index) and set(now["status"]) == {"ok"}
    assert all(f"{score:.3f}" in page.read_text() for score in now["macro_f1"])


@each_release
def test_a_stored_audit_log_verifies_and_reads_in_plain_words(stored, tmp_path, caplog):
    state = shutil.copytree(stored / "site-state", tmp_path / "state")
    requests = [entry.request for entry in AuditLog(state).catch_up()]
    with caplog.at_level(logging.INFO, "flame"):
        audit_report.report(state, Policy())
    assert f"is intact: {len(requests)} entries" in caplog.text
    assert re.search(rf" {requests.count('Train')} × .*network updates", caplog.text)
    assert "labels of 'smoker': current, former, never" in caplog.text
    assert not [name for name in set(requests) if f"× {name}" in caplog.text]


def test_stored_kits_open_and_the_roster_keeps_its_revocation():
    server, site = (Kit.open(SECOND / f"{role}-kit", role) for role in ("server", "site"))
    assert (site.name, site.settings.address) == ("north", "127.0.0.1:8443")
    assert certificate_fault(site.certificate, server.authority) is None
    roster = Roster.read(server.folder)
    assert roster.objection(site.certificate) is None
    assert (set(roster.sites), len(roster.revoked)) == ({"north", "east", "south"}, 1)


def test_a_stored_policy_and_mapping_mean_what_they_did():
    policy = Policy.read(SECOND / "site-kit")
    assert (policy.min_patients, policy.allowed_studies) == (6, ("staging",))
    assert policy.forbids("Ward") and policy.release_metrics
    settings, mapping = CohortSettings(target="stage"), SiteMapping.read(SECOND / "site-kit")
    mapped = Cohort.read(SECOND / "synthetic-site-table.csv", settings, mapping).table
    tidy = Cohort.read(SECOND / "unfinished-run-tables" / "synthetic-north.csv", settings).table
    pd.testing.assert_frame_equal(mapped.drop(columns="ward"), tidy)


def test_a_site_goes_on_from_its_stored_kit_and_state(second):
    paths = {"kit": "site-kit", "data": "synthetic-site-table.csv", "state": "site-state"}
    site = {key: str(second / name) for key, name in paths.items()}
    before = audit_entries(site)
    federate([site], name="staging")
    *earlier, greeting = audit_entries(site)
    assert earlier == before and greeting["sent"] == "keys"
    assert len(list(AuditLog(second / "site-state").catch_up())) == len(before) + 1


def test_a_stored_unfinished_run_resumes_with_its_own_members(tmp_path):
    run = shutil.copytree(FIRST / "unfinished-run", tmp_path / "run")
    plan_run(None, {}, run, resume=True)
    sites = make_sites(tmp_path, [patients(120, seed) for seed in range(3)])
    run_on(LocalGrid(sites), {"out": str(run), "sites": 3})
    assert [line["round"] for line in rounds_of(run)] == [1, 2, 3]
    assert list(load_model(run).members) == ["network"]
    assert "Totals from FLAME 0.1.0 were exact" in (run / "report.html").read_text()


def test_an_unfinished_run_of_the_second_release_keeps_its_finished_network(second, caplog):
    run, names = second / "unfinished-run", ("north", "east", "south")
    with safetensors.safe_open(run / "state" / "checkpoint.safetensors", "numpy") as stored:
        network = stored.get_tensor("network").tobytes()
    authority = Authority.create(second / "kits", "127.0.0.1", 1, days=1)
    authority.add({name: authority.folder / name for name in names})
    tables = second / "unfinished-run-tables"
    sites = [
        {"kit": str(authority.folder / name), "data": str(tables / f"synthetic-{name}.csv")}
        for name in names
    ]
    kept = Checkpoint.unpack(RunFolder(run).read_checkpoint()[0]).fitting.members
    assert (kept["network"].file, kept["network"].stage) == (network, "fitted")
    network_rounds = rounds_of(run)

    plan_run(None, {}, run, resume=True)
    run_on(LocalGrid(sites), {"out": str(run), "sites": 3})
    assert rounds_of(run) == network_rounds
    assert [line["round"] for line in rounds_of(run, "trees")] == list(range(1, 21))
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["models"]["fused"]["roc_auc"] > 0.8
    assert "An earlier FLAME started this run" in caplog.text
    assert "are repeated" in metrics["warnings"][-1]


def test_a_stored_model_does_not_start_to_carry_values_forward():
    model, rows = load_model(SECOND / "run"), patients(2).assign(patient_id=1, visit=["bl", "m06"])
    rows.loc[1, "score"] = None
    assert model.predict_proba(rows)[1] == pytest.approx(model.predict_proba(rows[1:])[0])
