"""An admin and operators at their command lines. Every party is a real process."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.federation import consortium, entering, files_in, issue, model_in, namespace, rounds_in
from support.sites import give_secrets
from support.tables import patients

ROOT = Path(__file__).parents[2]
HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
SERVER_ADDRESS = "192.0.2.1"  # exists only in the test's own namespaces


@pytest.fixture
def three(tmp_path):
    with consortium(tmp_path, ["north", "east", "south"]) as made:
        yield made


@pytest.fixture
def four(tmp_path):
    with consortium(tmp_path) as made:
        yield made


def documented(page, start, **replacements):
    """The first command on a page that begins with `start`."""
    command = re.search(rf"^{start} .*", (ROOT / "docs" / page).read_text(), re.MULTILINE)[0]
    for old, new in replacements.items():
        command = command.replace(old, new)
    return shlex.split(command)


@pytest.fixture
def machines():
    """A command prefix for each machine. A hospital has one cable, which leads to the server."""
    with ExitStack() as stack:
        server = stack.enter_context(namespace("unshare", "-rn"))
        if not server or not shutil.which("ip"):
            pytest.skip("this machine allows no network namespaces")
        prefixes = {"server": entering(server, "--net")}

        def ip(machine, *commands):
            batch = [*prefixes[machine], "ip", "-batch", "-"]
            return subprocess.run(batch, input="\n".join(commands), text=True).returncode

        assert not ip("server", "link set lo up", f"address add {SERVER_ADDRESS}/32 dev lo")
        for number, name in enumerate(HOSPITALS, start=1):
            holder = stack.enter_context(namespace(*prefixes["server"], "unshare", "-n"))
            prefixes[name] = entering(holder, "--net")
            near, far = (f"192.0.2.{4 * number + end}" for end in (1, 2))
            if ip("server", f"link add name to{number} type veth peer name out netns {holder}"):
                pytest.skip("this machine has no virtual Ethernet")
            assert not ip(
                "server", f"address add {near}/30 dev to{number}", f"link set to{number} up"
            )
            assert not ip(
                name,
                f"address add {far}/30 dev out",
                "link set out up",
                f"route add {SERVER_ADDRESS} via {near}",
            )
        yield prefixes


def test_four_hospitals_on_their_own_networks_equal_the_simulation(tmp_path, public_data, machines):
    tables = {name: public_data / "heart" / f"processed.{name}.data" for name in HOSPITALS}
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    env = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    settings = ["--seed=7", "--set=network.rounds=8"]

    with consortium(tmp_path, ()) as desk:

        def at(machine, command):
            return desk.start(*command, within=machines[machine], env=env)

        def operator(name, start):
            return at(name, documented("operator.md", start, cleveland=name))

        address = {"flame.example.org": SERVER_ADDRESS}
        at("server", documented("admin.md", "flame provision", **address)).ends()
        for name, table in tables.items():  # each hospital is sent its kit
            shutil.move(desk.kits / name, tmp_path / name)
            shutil.copy(table, tmp_path)
            # As in a simulation: an input needs values at two sites, and each releases its figures.
            # Otherwise the hospitals are compared by other sums, which draw other noise.
            (tmp_path / name / "policy.yaml").write_text("{min_sites: 2, release_metrics: true}")
        give_secrets((tmp_path / name / "state" for name in HOSPITALS), seed=7)
        (desk.kits / "ca-key.pem").unlink()

        clients = [operator(name, "flame-client run") for name in HOSPITALS[:3]]
        clients[0].says(f"Nothing is listening at {SERVER_ADDRESS}:8443")
        server = at("server", documented("admin.md", "flame serve") + settings)
        server.says("Here: cleveland, hungarian, switzerland. Awaited: va.")
        assert "runs 'heart', which predicts 'num'" in operator("va", "flame-client check").ends()
        clients.append(operator("va", "flame-client run"))
        server.ends()
        assert all("Round 8 of 8" in client.ends() for client in clients)

        data = [f"--data={table}" for table in tables.values()]
        simulate = ["flame", "simulate", "configs/heart.yaml", *data]
        at("server", [*simulate, *settings, "--out=simulated"]).ends()

    real, simulated = tmp_path / "runs" / "heart", tmp_path / "simulated"
    model = files_in(simulated / "model")
    assert files_in(real / "model") == model
    # Only a simulation knows where each row went.
    assert {p.name for p in real.iterdir()} == {p.name for p in simulated.iterdir()} - {"split.csv"}
    results = [json.loads((run / "metrics.json").read_text())["test"] for run in (real, simulated)]
    released = results[1]["hospitals"]["released"]  # a simulation names a site after its file
    results[1]["hospitals"]["released"] = {name: released[tables[name].stem] for name in tables}
    assert results[0] == results[1]
    for name in HOSPITALS:
        assert [model_in(m) for m in (tmp_path / name / "state").glob("models/*/")] == [model]


def test_clients_that_stay_serve_one_study_after_another(three):
    clients = three.clients(three.sites, "--stay")
    for client in clients:
        client.says("Nothing is listening")
    three.serve("--set=name=first", rounds=2, out="first").ends()
    three.write_table("north", patients(200, seed=5))  # the table has grown in between
    three.serve("--set=name=second", "--ignore=age", rounds=2, out="second").ends()

    for client in clients:
        client.says("The study has ended.", times=2)
        assert client.status is None
    assert "200 rows" in clients[0].output.partition("Study 'second'")[2]
    for study in ("first", "second"):
        (received,) = (three.kits / "east" / "state" / "models").glob(f"{study}-*")
        assert model_in(received) == files_in(three.folder / study / "model")


def test_a_quorum_starts_without_the_rest(four):
    four.clients(four.sites[:3])
    output = four.serve("--set=federation.quorum=3", "--set=federation.wait=1", rounds=2).ends()
    assert "Here: east, north, south. Awaited: west." in output
    assert {line["sites"] for line in rounds_in(four.run)} == {3}


def test_sites_can_be_added_and_revoked_while_the_server_waits(four):
    server = four.serve(rounds=2)
    north, *_ = four.clients(["north", "east", "south"])
    server.says("Here: east, north, south. Awaited: west.")

    four.start("flame-client", "request", "--name=Zürich", "--kit=own").ends()
    key = (four.folder / "own" / "key.pem").read_bytes()
    four.start("flame", "provision", "--out=kits", "--sign=own/Zürich.csr", "--revoke=north").ends()
    assert "The certificate of north was revoked" in north.ends(1)
    server.says("Here: east, south. Awaited: Zürich, west.")
    shutil.copytree(four.kits / "Zürich", four.folder / "own", dirs_exist_ok=True)
    assert (four.folder / "own" / "key.pem").read_bytes() == key
    four.write_table("Zürich", patients(150, seed=7))
    joined = [four.client("west"), four.client("Zürich", kit="own")]

    server.ends()
    assert {line["sites"] for line in rounds_in(four.run)} == {4}
    assert all("Received the final model" in client.ends() for client in joined)


def test_a_client_says_why_its_certificate_is_refused(three):
    issue(three.folder / "other", three.port, sites=["north"])
    shutil.copytree(three.kits / "east", three.folder / "stolen")
    issue(three.kits, revoke=["east"])
    issue(three.kits, renew=["south"], days=1e-9)
    (three.kits / "north" / "certificate.pem").unlink()
    server = three.serve()
    server.says("listening")

    assert "The kit has no certificate" in three.client("north").ends(1)
    assert "belongs to another federation" in three.client("north", kit="other/north").ends(1)
    assert "expired on" in three.client("south").ends(1)
    assert "was revoked" in three.client("east", kit="stolen").ends(1)
    assert "The certificate of east was revoked" in server.output
    assert re.findall("Here: (.*?)\\.", server.output) == ["nobody"]


def test_another_version_is_named_on_both_sides_and_the_server_waits_on(three):
    server = three.serve(rounds=1)
    old = three.client(
        "north", patches={"flame_client.link.stream.VERSION": (("version", "0.0.1"),)}
    )
    assert "north runs FLAME 0.0.1 and the server" in old.ends(1)
    server.says("north runs FLAME 0.0.1 and the server")
    three.clients()
    server.ends()


def test_a_missing_target_is_named_on_both_sides_before_training(three):
    three.write_table("south", patients(140, seed=2).rename(columns={"stage": "stages"}))
    *_, south = three.clients()
    output = three.serve().ends(1)
    assert "south: has no column 'stage'" in output and "Round" not in output
    assert all(text in south.ends(1) for text in ("cannot take part", "'stage'", "'stages'"))

    three.write_table("south", patients(140, seed=2).drop(columns="age"))
    three.client("south")
    before_training = three.resume().ends().partition("Training")[0]
    assert "'age' is left out: it is missing or withheld at south" in before_training


def test_a_message_over_the_size_limit_is_refused_before_training(three):
    clients = three.clients()
    # Under this limit, dnn5 stands for a vast network.
    limit = {"flame_server.federation.dispatch.MAX_MESSAGE_BYTES": 5 << 18}
    output = three.serve("--set=network.model=dnn5", patches=limit).ends(1)
    assert "The study needs messages of" in output and "Use fewer features" in output
    assert all("Round" not in program for program in (output, *(c.output for c in clients)))


def test_mistakes_in_the_commands_are_explained(three):
    def error(program, *arguments):
        return three.start(program, *arguments).ends(1)

    serve = ["serve", "--kit=kits/server", "--out=run"]
    assert "--target" in error("flame", *serve)
    assert "holds no run to resume" in error("flame", *serve, "--resume")
    assert "is a site's kit" in error("flame", "serve", "--kit=kits/north", "--out=run")
    assert "an address and a port" in three.serve("--listen=8443").ends(1)
    assert "needs 4 sites" in three.serve("--set=federation.quorum=4").ends(1)
    assert "trees.reference" in three.serve("--set=trees.mode=central").ends(1)
    assert not three.run.exists()
    three.serve(out="first").says("listening")
    assert "Another program may hold the port" in three.serve().ends(1)

    assert "is a server's kit" in three.client("north", kit="kits/server").ends(1)
    assert "Check --data" in error("flame-client", "run", "--kit=kits/north", "--data=none.csv")
    assert "Use --out" in three.client("north", "--out=north.csv/models").ends(1)
