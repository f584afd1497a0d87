"""What machines and networks do to a running study. Every party is a real process."""

import random
import re
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from benchmarks.relay import Relay
from flame_common.model import load_model
from support.commands import logged_rounds, wait_for
from support.federation import (
    consortium,
    entering,
    files_in,
    issue,
    namespace,
    redirect,
    rounds_in,
)
from support.federation_child import Tripwire, answer_training_with
from support.tables import patients

KILLED = -signal.SIGKILL
SCAFFOLD = "--set=network.strategy=scaffold"  # the one strategy with state at the sites
TIMEOUT = 6
IMPATIENT = f"--set=federation.timeout={TIMEOUT}"


@pytest.fixture
def four(tmp_path):
    with consortium(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with consortium(tmp_path_factory.mktemp("unbroken")) as made:
        made.clients()
        made.serve(SCAFFOLD).ends()
    return made.run


def story(run):
    """rounds.jsonl, less what differs from one run to the next."""
    return [
        {key: value for key, value in line.items() if key not in ("seconds", "bytes_up")}
        for line in rounds_in(run)
    ]


def assert_same(run, unbroken):
    assert files_in(run / "model") == files_in(unbroken / "model")
    assert story(run) == story(unbroken)
    assert {path.name for path in run.iterdir()} == {path.name for path in unbroken.iterdir()}


def attendance(run):
    return [line["sites"] for line in rounds_in(run) if line["phase"] == "network"]


def kill_points(seed):
    """Twenty points, in the order that a study meets them."""
    rng = random.Random(seed)
    spans = [
        ("Awaited: nobody", 1, 6),  # greetings
        ("Awaited: nobody", 8, 18),  # preprocessing
        ("ended preprocessing", 1, 4),  # its checkpoint
        ("Warm start", 0, 6),
        *((f"ended network {number}$", 0, 9) for number in range(1, 17, 3)),
        ("ended network 18$", 5, 9),  # the last validation
        ("Training LightGBM", 0, 0),
        ("ended trees", 1, 2),
        ("ended trees", 20, 60),  # the linear member
        ("ended linear", 10, 60),  # fusion
        ("ended refit 2", 1, 6),  # the network's refit
        ("ended evaluation", 0, 0),
        ("renaming .*model", 0, 3),
        ("renaming .*metrics.json", 0, 0),
        ("ROC-AUC", 3, 5),  # delivery: the results are shown, and a site has the model
    ]
    return [Tripwire(after, rng.randint(least, most)) for after, least, most in spans]


def test_a_server_killed_at_twenty_points_resumes_to_the_same_model(four):
    four.write_table("reference", patients(200, seed=9))
    flags = [SCAFFOLD, "--set=trees.reference=reference.csv", "--set=trees.rounds=15"]
    flags += ["--set=trees.mode=central", "--set=linear.enabled=true"]
    four.clients(four.sites, "--stay")
    four.serve(*flags, rounds=18, out="unbroken").ends()
    first, *others = kill_points(seed=0)
    assert len(others) == 19

    four.serve(*flags, rounds=18, tripwire=first).ends(KILLED)
    for point in others:
        four.resume(tripwire=point).ends(KILLED)
    four.resume().ends()

    unbroken = four.folder / "unbroken"
    assert_same(four.run, unbroken)
    phases = {line["phase"] for line in rounds_in(four.run)}
    assert phases >= {"preprocessing", "network", "trees", "fusion", "evaluation"}
    assert all(four.models_at(site) == [files_in(unbroken / "model")] * 2 for site in four.sites)
    assert "has finished already" in four.resume().ends()


def test_a_survival_study_survives_a_killed_server(tmp_path):
    flags = ["--time=age", "--set=outcome.event=[AD,MCI]", "--set=linear.enabled=true"]
    with consortium(tmp_path, ("north", "east", "south")) as three:
        three.clients(three.sites, "--stay")
        three.serve(*flags, rounds=3, out="unbroken").ends()
        three.serve(*flags, rounds=3, tripwire=Tripwire("ended network 2$", 1)).ends(KILLED)
        three.resume(tripwire=Tripwire("ended baseline 1$", 6)).ends(KILLED)
        three.resume().ends()
    assert_same(three.run, tmp_path / "unbroken")
    assert load_model(three.run).manifest.inputs.outcome.kind == "survival"


def test_a_restarted_client_rejoins_and_no_round_is_the_worse(four, unbroken):
    four.clients(four.sites[:3])
    doomed = four.client("west", tripwire=Tripwire("Round 3 of"))
    server = four.serve(SCAFFOLD)
    doomed.ends(KILLED)
    server.says("west has disconnected")

    assert "Received the final model" in four.client("west").ends()
    assert "west has connected again" in server.ends()
    assert_same(four.run, unbroken)


@pytest.mark.parametrize("fate", ["killed", "frozen", "cut off"])
def test_a_lost_client_costs_one_timeout(four, fate):
    others = four.clients(four.sites[:3])
    with Relay(four.port) as network:
        redirect(four.kits / "west", four.port, network.port)
        halt = signal.SIGKILL if fate == "killed" else signal.SIGSTOP
        lost = four.client("west", tripwire=Tripwire("Round 3 of", signal=halt))
        server = four.serve(IMPATIENT)
        if fate == "cut off":
            lost.freezes()
            network.cut()
            lost.thaw()
        output = server.ends()

    assert output.count("did not answer") == 1
    assert f"west did not answer within {TIMEOUT} s" in output
    assert "The final model may not have reached west" in output
    assert attendance(four.run) == [4, 4, 3, 3, 3, 3]
    slow = [line for line in rounds_in(four.run) if line["seconds"] >= TIMEOUT]
    assert [list(line["missing"]) for line in slow if "missing" in line] == [["west"]]
    assert all("Received the final model" in client.ends() for client in others)


def test_a_client_that_missed_rounds_is_taken_back(four):
    four.clients(four.sites[:3])
    doomed = four.client("west", tripwire=Tripwire("Round 2 of"))
    pause = Tripwire("ended network 3", signal=signal.SIGSTOP)
    server = four.serve(SCAFFOLD, IMPATIENT, rounds=30, tripwire=pause)
    doomed.ends(KILLED)
    server.freezes()
    restarted = four.client("west")
    restarted.says("Dialling")
    server.thaw()

    assert "west is in the study again" in server.ends()
    sites = attendance(four.run)
    assert (sites[:3], sites[-1]) == ([4, 3, 3], 4)
    assert "Received the final model" in restarted.ends()


@pytest.mark.parametrize("size", [3, 8 << 20], ids=["malformed", "oversized"])
def test_a_site_with_unusable_answers_is_named_and_the_rounds_go_on(four, size):
    four.clients(four.sites[:3])
    four.client(
        "west", patches={"flame_client.link.stream.app": partial(answer_training_with, size)}
    )
    assert re.search("Warning: west .*refused", four.serve(rounds=2).ends())
    assert attendance(four.run) == [3, 3]


def test_below_quorum_the_server_fails_and_can_be_resumed(four, unbroken):
    survivors = four.clients(["north", "east"])
    for site in ("south", "west"):
        four.client(site, tripwire=Tripwire("Round 3 of"))
    output = four.serve(SCAFFOLD, IMPATIENT).ends(1)
    assert all(text in output.partition("Error:")[2] for text in ("south", "west", "--resume"))
    assert attendance(four.run) == [4, 4]
    survivors[0].says("The coordinator stopped before the study ended")

    assert "Add --resume" in four.serve(SCAFFOLD).ends(1)
    assert "'network' differs" in four.resume("--set=network.rounds=7").ends(1)
    assert "needs 5 sites" in four.resume("--set=federation.quorum=5").ends(1)
    server = four.resume("--set=federation.timeout=600")
    server.says("Here: east, north. Awaited: south, west.")
    four.clients(["south", "west"])
    server.ends()
    assert_same(four.run, unbroken)


def test_a_server_that_is_told_to_stop_can_be_resumed(four, unbroken):
    clients = four.clients()
    stop = Tripwire("ended network 2", steps=3, signal=signal.SIGTERM)
    assert "Add --resume" in four.serve(SCAFFOLD, tripwire=stop).ends(130)
    four.resume().ends()
    assert_same(four.run, unbroken)
    assert all("The study has ended." in client.ends() for client in clients)


def test_a_full_disk_loses_no_finished_round(four, unbroken):
    disk = four.folder / "disk"
    disk.mkdir()
    with namespace("unshare", "-rm") as holder:
        inside = [*entering(holder, "--mount"), "env", f"--chdir={four.folder}"]
        mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
        if not holder or subprocess.run([*inside, *mount]).returncode:
            pytest.skip("this machine allows no private mounts")
        seen = Path(f"/proc/{holder}/root{disk}")
        four.clients(four.sites[:3])
        west = four.client("west", tripwire=Tripwire("Round 4 of", signal=signal.SIGSTOP))
        server = four.serve(SCAFFOLD, out="disk/run", within=inside)
        west.freezes()
        wait_for(lambda: logged_rounds(seen / "run") == 3)
        with pytest.raises(OSError, match="No space left"):
            (seen / "ballast").write_bytes(bytes(16 << 20))
        west.thaw()

        output = server.ends(1)
        assert "No space left on device" in output and "--resume" in output
        assert attendance(seen / "run") == [4, 4, 4]
        shutil.copytree(seen / "run", four.run)  # to a larger disk, as an admin might
    output = four.resume().ends()
    assert "Round 4/6" in output and "Round 3/6" not in output
    assert_same(four.run, unbroken)


def test_a_site_revoked_during_a_study_is_shut_out_at_once(four):
    *_, west = four.clients()
    server = four.serve(tripwire=Tripwire("ended network 2", signal=signal.SIGSTOP))
    server.freezes()
    issue(four.kits, revoke=["west"])
    server.thaw()

    assert "The certificate of west was revoked" in server.ends()
    assert "The certificate of west was revoked" in west.ends(1)
    assert attendance(four.run) == [4, 4, 3, 3, 3, 3]
    assert not four.models_at("west")
