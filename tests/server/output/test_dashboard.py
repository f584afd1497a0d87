"""The status that a coordinator publishes, and the dashboard's answers, with no browser."""

import html
import json
import os
import re
import shutil
import time

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from flame_common.data.splits import Part
from flame_common.errors import DivergedError, FlameError, QuorumError
from flame_common.study import Study
from flame_server.federation.site_status import SiteStatuses
from flame_server.federation.spending import Spending
from flame_server.output.access import Address, choose_token
from flame_server.output.charts import training
from flame_server.output.dashboard.ranking import best_runs, differing_settings
from flame_server.output.dashboard.runs import Runs
from flame_server.output.dashboard.tensorboard_logs import following
from flame_server.output.dashboard.view import RunView
from flame_server.run import coordinator
from flame_server.run.status import Status
from flame_server.storage.files import RunFiles
from flame_server.storage.record import RunRecord
from support.local import kind_of, rounds_of
from support.pages import SCRIPT, STORED, Dashboard, copy_of, hostile_run
from support.sites import audit_entries, deploy, make_sites, set_policy
from support.tables import STAGES, patients

SERVED = STORED.parents[1] / "format-2" / "run"
SITES = ("east", "north", "south")
TOKEN = "a-token-for-these-tests"
PAGES = ("/", "/live", "/metrics", "/report?run=run", "/dashboard.js")
TREES_ONLY = {"network__model": "none", "trees__rounds": 4}


def view_of(run):
    return RunView(RunRecord(run).refresh())


def line(number, phase="network", **figures):
    facts = {"phase": phase, "round": number, "seconds": 2.0, "sites": 3, "bytes_up": 10}
    return json.dumps(facts | figures) + "\n"


def stored_with(folder, score=None, **settings):
    """The stored run of real sites, with another test macro-F1 and other settings."""
    shutil.copytree(SERVED, folder)
    record = RunRecord(folder).refresh()
    study, metrics = record.study, record.metrics
    for key, value in settings.items():
        section, _, name = key.rpartition("__")
        (study[section] if section else study)[name] = value
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    if score:
        metrics["test"]["models"]["fused"]["macro_f1"] = score
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def new_run(folder, **settings):
    stored_with(folder, **settings)
    (folder / "metrics.json").unlink()
    (folder / "status.json").unlink()
    (folder / "rounds.jsonl").write_text("")
    return folder


def publisher(run, statuses):
    phases = ["preprocessing", "trees", "linear", "evaluation"]
    return Status(RunFiles(run), statuses, Spending(Study().privacy), phases)


def connected(*names):
    statuses = SiteStatuses()
    for name in names:
        statuses.connect(name)
    return statuses


def states_in(run):
    return {name: site["state"] for name, site in view_of(run).sites.items()}


def text_of(run, address="/live"):
    page = Dashboard(run).get(address).json()["live"]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page)).split())


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr(training, "convergence", lambda runs: [])
    monkeypatch.setattr(training, "pace", lambda runs: [])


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


@pytest.mark.parametrize("page", ["/", "/report"])
def test_giving_the_token_keeps_the_run_that_was_asked_for(tmp_path, no_charts, page):
    web = Dashboard(STORED, copy_of(STORED, tmp_path / "a&b"), token=TOKEN)
    refused = web.get(page, params={"run": "a&b", "token": "an-old-one"})
    assert 'name="run" value="a&amp;b"' in refused.text and "not the token" in refused.text
    entered = web.get(page, params={"run": "a&b", "token": TOKEN})
    assert (entered.status_code, entered.url) == (200, f"http://localhost:8050{page}?run=a%26b")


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


# Comparing runs.


def test_runs_are_compared_by_their_settings_targets_and_final_scores(tmp_path, no_charts):
    stored_with(tmp_path / "slow", 0.61)
    stored_with(tmp_path / "fast", 0.72, trees__learning_rate=0.3)
    stored_with(tmp_path / "other", 0.93, target="smoker", network__model="none", network__rounds=9)
    with Runs([tmp_path]).reading() as runs:
        assert best_runs(runs) == {"fast"}
        assert differing_settings(runs) == {
            "slow": {"network.model": "tabnet", "trees.learning_rate": "0.08"},
            "fast": {"network.model": "tabnet", "trees.learning_rate": "0.3"},
            "other": {"network.model": "none", "trees.learning_rate": "0.08"},
        }
    listed = text_of(tmp_path, "/live?run=slow").partition("Choose one")[2]
    assert "fast finished best 0.720 Predicts “stage”" in listed
    assert "other finished 0.930 Predicts “smoker”" in listed
    assert "slow finished shown above 0.610" in listed and "trees.learning_rate=0.3" in listed


def test_a_ninth_run_is_named_and_keeps_its_address(tmp_path, no_charts):
    for number in range(9):
        (run := tmp_path / f"run-{number}").mkdir()
        (run / "rounds.jsonl").write_text(line(1))
        os.utime(run / "rounds.jsonl", (number + 1, number + 1))
    assert text_of(tmp_path).endswith("bring it in: run-0.")
    oldest = text_of(tmp_path, "/live?run=run-0")
    assert oldest.startswith("FLAME dashboard run-0") and oldest.endswith("bring it in: run-1.")
    assert "There is no run “run-9”" in text_of(tmp_path, "/live?run=run-9")


# The sites, and what to do next.


def test_after_a_resume_only_the_sites_that_are_back_are_connected(tmp_path, no_charts):
    run = new_run(tmp_path / "run")
    with publisher(run, connected(*SITES)).publishing("running", "stopped", lambda: SITES):
        (run / "rounds.jsonl").write_text(line(1, "preprocessing") + line(1, "trees"))
    (run / "state").mkdir()
    RunFiles(run).state.touch()
    statuses = connected("north")
    for state, phase in (("waiting", None), ("running", "preprocessing")):
        status = publisher(run, statuses)
        status.phase = phase
        with status.publishing(state, "running", lambda: SITES):
            assert states_in(run) == {"east": "away", "north": "connected", "south": "away"}
            assert [step.state for step in view_of(run).steps] == ["done", *["ahead"] * 3]
            gauges, text = Dashboard(run).get("/metrics").text, text_of(run)
        assert re.findall(r"^flame_site_up.*\"(\w+)\"} 1", gauges, re.MULTILINE) == ["north"]
        assert "PhaseWaiting" in text and "east has not come back" in text and "never" not in text
    with publisher(run, statuses).publishing("running", "finished", lambda: SITES):
        statuses.hand_over(["north"])
    assert states_in(run) == {"east": "away", "north": "has the model", "south": "away"}


def test_a_quorum_counts_down_and_the_site_that_missed_it_stays_listed(tmp_path, no_charts):
    run, statuses = new_run(tmp_path / "run"), connected("east", "north")
    statuses.count_down(3630)
    with publisher(run, statuses).publishing("waiting", "running", lambda: SITES):
        assert "A quorum is here. The study starts without south in 1 h 0 min" in text_of(run)
    with publisher(run, statuses).publishing("running", "finished", lambda: SITES[:2]):
        assert states_in(run)["south"] == "missed the start"
        assert "south missed the start" in text_of(run) and "None." not in text_of(run)
    assert view_of(run).without_model == ["east", "north"]


def test_a_round_counts_down_while_a_site_is_gone(tmp_path, no_charts):
    run, statuses = new_run(tmp_path / "run"), connected(*SITES)
    (run / "rounds.jsonl").write_text(line(1, "trees"))
    statuses.ask(SITES, 0)
    statuses.disconnect("east")
    status = publisher(run, statuses)
    status.phase, status.planned_rounds = "trees", {"trees": 5}
    with status.publishing("running", "finished", lambda: SITES):
        view, text = view_of(run), text_of(run)
    view.now = view.sites["east"]["asked"] + 0.5
    assert view.seconds_to_timeout == 600
    view.now += 100
    assert view.seconds_to_timeout == 500
    assert "waiting for east to come back, for another" in text and "Time left" not in text


def test_a_site_that_has_yet_to_approve_is_deciding(tmp_path, no_charts):
    run, statuses = new_run(tmp_path / "run"), connected(*SITES)
    for is_deciding, state in ((True, "deciding"), (False, "connected")):
        statuses.set_deciding("east", is_deciding)
        statuses.set_deciding("Node 7", is_deciding)
        status = publisher(run, statuses)
        status.phase = "preprocessing"
        with status.publishing("running", "running"):
            assert states_in(run)["east"] == state
            assert ("Node 7" in states_in(run)) == ("PhaseWaiting" in text_of(run)) == is_deciding
            assert ("not yet approved at east and" in text_of(run)) == is_deciding


def test_a_held_out_site_has_its_role_and_score_and_a_missed_model_is_named(tmp_path, no_charts):
    run = stored_with(tmp_path / "run", split__held_out=["west"])
    metrics = json.loads((run / "metrics.json").read_text())
    metrics["held_out"] = {"rows": 40, "models": {"fused": {"macro_f1": 0.456}}}
    (run / "metrics.json").write_text(json.dumps(metrics))
    statuses = connected(*SITES, "west")
    with publisher(run, statuses).publishing("running", "finished", lambda: SITES):
        statuses.hand_over(["east", "north", "west"])
    text = text_of(run)
    assert "west has the model held out: only scores" in text
    assert "Held-out macro-F10.456on 40 held-out rows" in text
    assert f"may not have reached south. Send them the folder {run / 'model'}." in text


@pytest.mark.parametrize(
    ("ending", "data", "can_resume"),
    [
        (QuorumError("Too few."), [], True),
        (KeyboardInterrupt(), [], True),
        (DivergedError("It diverged."), [], False),
        (KeyboardInterrupt(), ["simulated.csv"], False),
    ],
)
def test_resuming_is_advised_only_where_it_can_work(tmp_path, no_charts, ending, data, can_resume):
    run = new_run(tmp_path / "my run", data=data)
    with pytest.raises(type(ending)), publisher(run, connected()).publishing("running", "finished"):
        raise ending
    assert (f"--out '{run}' --resume" in text_of(run)) == can_resume
    assert ("again with another --out" in text_of(run)) != can_resume


# What the coordinator publishes.


def test_every_request_is_made_under_its_own_phase(tmp_path, monkeypatch):
    made, seen = [], {}

    def watched(*arguments):
        made.append(Status(*arguments))
        return made[-1]

    monkeypatch.setattr(coordinator, "Status", watched)

    def note_phase(site, message, answer):
        seen.setdefault(made[0].phase, set()).add(kind_of(message))
        return answer()

    sites = make_sites(tmp_path, [patients(100, n) for n in range(3)])
    deploy(tmp_path / "run", sites, note_phase, linear__enabled=True, **TREES_ONLY)
    published = view_of(tmp_path / "run").run.status["phases"]
    assert list(seen) == [phase for phase in published if phase in seen]
    assert "Grow" in seen["trees"] and "LinearLoss" in seen["linear"] - seen["trees"]
    assert seen["evaluation"] - seen["refit"]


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
