"""The status that a coordinator publishes, and the dashboard's answers, with no browser."""

import json
import shutil
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from flame_common.data.splits import Part
from flame_common.errors import FlameError, QuorumError
from flame_server.federation.site_status import SiteStatuses
from flame_server.output.charts import training
from flame_server.output.dashboard.access import Address, choose_token
from flame_server.output.dashboard.runs import Runs
from flame_server.output.dashboard.tensorboard_logs import following
from flame_server.output.dashboard.view import RunView
from flame_server.storage.record import RunRecord
from support.local import kind_of, rounds_of
from support.pages import SCRIPT, STORED, Dashboard, copy_of, hostile_run
from support.sites import audit_entries, deploy, make_sites, set_policy
from support.tables import STAGES, patients

TOKEN = "a-token-for-these-tests"
PAGES = ("/", "/live", "/metrics", "/report?run=run", "/dashboard.js")
TREES_ONLY = {"network__model": "none", "trees__rounds": 4}


def view_of(run):
    return RunView(RunRecord(run).refresh())


def line(number, phase="network", **figures):
    facts = {"phase": phase, "round": number, "seconds": 2.0, "sites": 3, "bytes_up": 10}
    return json.dumps(facts | figures) + "\n"


# Who gets in.


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:9", "127.0.0.1:8050", "[::1]:8050")),
        *((host, 403) for host in ("", "other.test", "localhost.other.test", "127.0.0.1.test:1")),
    ],
)
def test_with_no_token_only_loopback_names_are_answered(host, status):
    assert Dashboard(STORED).get("/metrics", headers={"Host": host}).status_code == status


def test_with_a_token_every_page_needs_it():
    web = Dashboard(STORED, token=TOKEN)
    for page in PAGES:
        assert web.get(page).status_code == 401
        assert web.get(page, headers={"Authorization": f"Bearer {TOKEN}x"}).status_code == 401
    assert web.get("/?token=é").status_code == 401
    assert web.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    entered = web.get(f"/?token={TOKEN}")
    assert entered.status_code == 200 and TOKEN not in str(entered.url) + entered.text
    assert web.get("/live").status_code == 200


def test_any_address_but_loopback_gets_a_token():
    for text in ("127.0.0.1:1", "localhost:1", "[::1]:1"):
        assert choose_token(Address.parse(text), None) is None
    tokens = {choose_token(Address.parse(t), "") for t in ("0.0.0.0:1", "[::]:1", "ward.test:1")}
    assert len(tokens) == 3 and min(map(len, tokens)) >= 32
    with pytest.raises(FlameError, match="at least 16"):
        choose_token(Address("0.0.0.0", 1), "secret")
    with pytest.raises(FlameError, match="an address and a port"):
        Address.parse("8050")


def test_it_opens_a_run_of_the_released_version_and_changes_nothing(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    web = Dashboard(shutil.copytree(STORED, tmp_path / "run"))
    before = contents()
    assert [web.get(page).status_code for page in PAGES] == [200] * len(PAGES)
    assert {web.get(page, "POST").status_code for page in PAGES} == {405}
    assert web.get("/split.csv").status_code == web.get("/report?run=..").status_code == 404
    page = web.get("/").text
    assert "finished" in page and "site-1, site-2, site-3" in page and "Network: loss" in page
    assert contents() == before
    assert ">unfinished</span>" in Dashboard(STORED.with_name("unfinished-run")).get("/").text


# Reading runs.


def test_the_log_is_followed_through_a_half_written_line_and_a_resume(tmp_path):
    log, record = tmp_path / "rounds.jsonl", RunRecord(tmp_path)
    for text, seconds in [
        (line(1) + line(2)[:20], [2]),
        (line(1) + line(2) + "torn\n" + line(3), [2, 2, 2]),
        (line(1) + line(2, seconds=3.0), [2, 3]),
        (line(1) + line(2, seconds=4.0) + line(3), [2, 4, 2]),
    ]:
        log.write_text(text)
        assert [each["seconds"] for each in record.refresh().rounds] == seconds


def test_a_folder_of_runs_gains_new_ones_overlays_them_and_names_a_damaged_one(tmp_path):
    web = Dashboard(tmp_path)
    assert "No run has started yet" in web.get("/").text
    for name in ("first", "second", "broken"):
        copy_of(STORED, tmp_path / name)
    (tmp_path / "broken" / "metrics.json").write_text("{")
    parts = web.get("/live?run=first").json()
    assert "<h1>first</h1>" in parts["live"] and "metrics.json is damaged" in parts["live"]
    assert parts["curves"].count("</i>first</li>") == parts["curves"].count("</i>second</li>") == 4
    assert web.get("/live", params={"drawn": parts["drawn"]}).json()["curves"] is None
    with pytest.raises(FlameError, match="holds no run"):
        Runs([STORED / "model"])


def test_a_long_run_is_thinned_without_losing_a_spike(tmp_path, monkeypatch):
    rounds = (line(n, train_loss={777: 9.0, 4321: 0.1}.get(n, 1.0)) for n in range(1, 10_001))
    (tmp_path / "rounds.jsonl").write_text("".join(rounds))
    monkeypatch.setattr(training, "lines", lambda title, series, *_, **__: series)
    ((drawn,),) = training.convergence([RunRecord(tmp_path).refresh()])
    assert len(drawn.x) <= 1002
    assert {(1, 1), (777, 9), (4321, 0.1), (10_000, 1)} <= set(zip(drawn.x, drawn.y, strict=True))


@pytest.mark.parametrize(
    ("log", "silence", "state", "phase", "seconds_left"),
    [
        ("", 0, "running", "preprocessing", None),
        (line(1, "preprocessing") + line(1) + line(2), 0, "running", "network", 16),
        (line(10), 0, "running", "trees", None),
        (line(2), 60, "lost", "network", None),
    ],
)
def test_phase_and_time_left(tmp_path, log, silence, state, phase, seconds_left):
    shutil.copy(STORED / "study.yaml", tmp_path)
    (tmp_path / "rounds.jsonl").write_text(log)
    status = {"state": "running", "time": time.time() - silence, "planned_rounds": {"network": 10}}
    status |= {"phases": ["preprocessing", "network", "trees"], "phase": phase}
    (tmp_path / "status.json").write_text(json.dumps(status))
    view = view_of(tmp_path)
    assert (view.state, view.current.phase, view.seconds_left) == (state, phase, seconds_left)


# What the coordinator publishes.


def test_a_failure_a_refusal_and_then_a_resume_are_published(tmp_path):
    sites, run = make_sites(tmp_path, [patients(100, n) for n in range(3)]), tmp_path / "run"
    set_policy(sites[0], release_metrics=True)

    def silent_at_the_end(site, message, answer):
        return None if site == 3 and kind_of(message) == "Score" else answer()

    settings = {"sites_alone": True, "federation__wait": 0, **TREES_ONLY}
    with pytest.raises(QuorumError):
        deploy(run, sites, silent_at_the_end, **settings)
    failed = view_of(run)
    assert failed.state == "failed" and "needs 3 sites" in failed.run.status["error"]
    assert next(iter(failed.sites)) == "site-003"  # those in trouble come first
    assert failed.sites["site-003"]["state"] == "left out"

    deploy(run, sites, **settings)
    view = view_of(run)
    assert view.state == "finished" and view.run.status["planned_rounds"] == {"trees": 4}
    assert [(e["site"], e["what"]) for e in view.events] == [
        ("site-003", "did not answer within 600 s")
    ]
    for node, site in zip(sites, view.sites.values(), strict=True):
        entries = [entry for entry in audit_entries(node) if entry["request"] != "Hello"]
        assert site["bytes_up"] == sum(entry["n_bytes"] for entry in entries)
        assert site["state"] == "has the model" and site["rounds"] == len(view.run.rounds)
    own_figures = (
        Dashboard(run).get("/").text.partition("Alone → federated")[2].partition("</table>")[0]
    )
    assert [name for name in view.sites if name in own_figures] == ["site-001"]


def test_privacy_spent_is_what_the_sites_own_ledgers_say(tmp_path):
    sites = make_sites(tmp_path, [patients(300, n) for n in range(3)])
    settings = {
        "privacy__epsilon": 8,
        "classes": STAGES,
        **TREES_ONLY,
    }
    deploy(tmp_path / "run", sites, **settings)
    charges = [entry["charge"] for entry in audit_entries(sites[0]) if entry.get("charge")]
    status = view_of(tmp_path / "run").run.status
    assert sum(count for *_, count in status["releases"]) == len(charges)
    trained = [charge["epsilon"] for charge in charges if charge["part"] == Part.TRAIN][-1]
    assert status["epsilon_spent"]["train"] == pytest.approx(trained)
    assert f"ε = {charges[-1]['epsilon']:.2f}" in Dashboard(tmp_path / "run").get("/").text


def test_a_site_that_keeps_being_turned_away_is_one_event():
    contacts = SiteStatuses()
    contacts.miss("north", "failed")
    for _ in range(500):
        contacts.note("south", "was not let in")
    events = contacts.snapshot()["events"]
    assert [(event["site"], event["times"]) for event in events] == [("north", 1), ("south", 500)]


# Other programs.


def test_prometheus_reads_the_runs_own_figures(tmp_path_factory):
    run = hostile_run(tmp_path_factory.getbasetemp())
    families = text_string_to_metric_families(Dashboard(run.folder).get("/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    last, status = rounds_of(run.folder)[-1], json.loads((run.folder / "status.json").read_text())
    assert found["flame_run_state", "run", "finished"] == 1
    assert found["flame_rounds", "network", "run"] == 3
    assert found["flame_validation_loss", "network", "run"] == last["validation"]["loss"]
    assert found["flame_test_macro_f1", "run"] == run.metrics["test"]["models"]["fused"]["macro_f1"]
    assert found["flame_site_received_bytes", "run", SCRIPT] == status["sites"][SCRIPT]["bytes_up"]


def test_tensorboard_reads_each_round_once(tmp_path):
    run = copy_of(STORED, tmp_path / "run")
    with following(Runs([run]), tmp_path / "logs"), (run / "rounds.jsonl").open("a") as log:
        log.write(line(4, train_loss=0.5))
    logs = EventAccumulator(str(tmp_path / "logs" / "run")).Reload()
    losses = [(e.step, make_ndarray(e.tensor_proto)) for e in logs.Tensors("network/train_loss")]
    assert losses == [(each["round"], pytest.approx(each["train_loss"])) for each in rounds_of(run)]
    with pytest.raises(FlameError, match="never overwritten"), following(Runs([run]), tmp_path):
        pass
