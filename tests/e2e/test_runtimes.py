"""One app on three runtimes: the gRPC link, Flower's Simulation Engine, and a SuperLink."""

import ipaddress
import json
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml
from flwr.app import Context, Message, RecordDict

import flame_client.app
import flame_server.app
from flame_common import __version__
from flame_common.errors import FlameError
from flame_common.protocol.refusals import Reason, explain
from flame_common.transport import flower
from flame_server import flower_simulation
from flame_server.commands.provision import provision
from flame_server.commands.ray_driver import worker_resources
from support import runtimes
from support.commands import run
from support.federation import model_in
from support.local import LocalGrid, kind_of, model_files, rounds_of
from support.runtimes import ROOT, isolated
from support.sites import give_secrets
from support.tables import STAGES, patients, save

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
APP = PROJECT["tool"]["flwr"]["app"]
SITES = ["north", "south", "west"]


def simulated(folder, *tables, **settings):
    """A study file, and the model that `flame simulate` makes of it."""
    data = [path.name for path in save(folder, *tables)]
    study = {"data": data, "target": "stage", "seed": 7, **settings}
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    run("flame", "simulate", "study.yaml", "--out=run", cwd=folder)
    return folder / "study.yaml", model_files(folder / "run")


@pytest.fixture(scope="module")
def dealt(tmp_path_factory):
    """Both members, and SCAFFOLD, whose variates must follow a site from worker to worker."""
    network = {"strategy": "scaffold", "rounds": 3, "local_epochs": 1, "keep": "last"}
    folder = tmp_path_factory.mktemp("dealt")
    return simulated(
        folder, patients(), network=network, trees={"rounds": 5}, linear={"enabled": False}
    )


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    """Few round trips: text needs no medians, and no test rows need no scores."""
    tables = [patients(90, seed)[["sex", "smoker", "stage"]] for seed in range(len(SITES))]
    settings = {"classes": STAGES, "split": {"test": 0}, "trees": {"mode": "none"}}
    settings |= {"linear": {"enabled": False}, "importance_rows": 0}
    settings |= {"fusion": {"calibrate": False, "objective": "accuracy", "refit": False}}
    return simulated(tmp_path_factory.mktemp("brief"), *tables, network={"rounds": 1}, **settings)


@pytest.fixture
def nodes(brief, tmp_path):
    """The node config of a real site for each of the brief study's tables."""
    kits = tmp_path / "kits"
    provision(kits, host="127.0.0.1", port=8000, sites=SITES, sign=[], renew=[], revoke=[], days=1)
    give_secrets((kits / name / "state" for name in SITES), seed=7)
    return [
        {"kit": str(kits / name), "data": str(brief[0].parent / f"hospital-{number}.csv")}
        for number, name in enumerate(SITES, start=1)
    ]


def is_loopback(host):
    return host == "localhost" or ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


# The same model on every runtime.


def test_flower_simulation_gives_the_same_model_and_leaves_nothing(dealt, tmp_path):
    study, expected = dealt
    flags = [study, "--app", ROOT, "--num-supernodes", "5", "--out=run"]
    done = isolated(runtimes.launcher, tmp_path, *flags)
    assert done["status"] == 0, done["output"]
    assert "Simulation Engine runs 5 sites" in done["output"]
    assert model_files(tmp_path / "run") == expected
    assert [line["sites"] for line in rounds_of(tmp_path / "run")] == [5, 5, 5]
    assert done["running"] == done["files"] == []
    assert all(map(is_loopback, done["dialled"])), done["dialled"]


def test_flwr_run_on_the_engine_gives_the_same_model(dealt, tmp_path):
    study, expected = dealt
    done = isolated(runtimes.engine, tmp_path, 5, f"study='{study}' out='{tmp_path}/run'")
    assert f"The run is in {tmp_path}/run" in done["runs"][0]["output"]
    assert model_files(tmp_path / "run") == expected
    assert not [name for name in done["files"] if name.startswith("flame-")]


def test_a_superlink_gives_the_same_model_and_delivers_it(brief, nodes, tmp_path):
    study, expected = brief
    configs = [f"kit='{node['kit']}' data='{node['data']}'" for node in nodes]
    config = f"study='{study}' out='{tmp_path}/run' sites=3"
    (done,) = isolated(runtimes.superlink, tmp_path, configs, config, needs_ray=False)
    assert f"The run is in {tmp_path}/run" in done["output"]
    assert model_files(tmp_path / "run") == expected
    for node in nodes:
        (model,) = Path(node["kit"], "state", "models").iterdir()
        assert model_in(model) == expected
    assert "Read hospital-1.csv" in (tmp_path / "supernode-0.log").read_text()
    assert "hospital-1.csv" not in done["output"]


@pytest.mark.slow
def test_a_ray_cluster_gives_the_same_model_and_stays_up(dealt, tmp_path):
    study, expected = dealt
    (tmp_path / "shared").mkdir()
    done = isolated(runtimes.cluster, tmp_path, study, "--shared=shared", "--out=run")
    assert done["status"] == 0, done["output"]
    assert model_files(tmp_path / "run") == expected
    assert done["running"].count("raylet") == 2
    assert not any((tmp_path / "shared").iterdir())


@pytest.mark.slow
def test_flwr_run_defaults_to_the_demo_and_names_a_wrong_count(brief, tmp_path):
    configs = "set='network.rounds=1 trees.rounds=2'", f"study='{brief[0]}' out='wrong'"
    _, wrong = isolated(runtimes.engine, tmp_path, 5, *configs)["runs"]
    (folder,) = (tmp_path / "runs").iterdir()
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["synthetic"] and len(metrics["sites"]) == 5
    assert '--federation-config "num-supernodes=3"' in wrong["output"]
    assert not (tmp_path / "wrong").exists()


# flower-simulation.


@pytest.mark.parametrize(
    ("signal", "status"), [("SIGINT", 130), pytest.param("SIGKILL", -9, marks=pytest.mark.slow)]
)
def test_a_stopped_flower_simulation_leaves_nothing(brief, tmp_path, signal, status):
    flags = [brief[0], "--set=network.rounds=100000", "--set=network.patience=0"]
    done = isolated(runtimes.stopped_launcher, tmp_path, signal, *flags)
    assert done["status"] == status and "Traceback" not in done["output"], done["output"]
    assert "raylet" in done["before"]
    assert done["listening"] and all(map(is_loopback, done["listening"]))
    assert done["running"] == done["files"] == []


@pytest.mark.slow
def test_a_mistake_found_on_the_engine_ends_in_a_line(tmp_path):
    save(tmp_path, patients()[["stage"]].assign(ward=1))
    done = isolated(
        runtimes.launcher, tmp_path, "--data=hospital-1.csv", "--target=stage", "--out=run"
    )
    assert done["status"] == 1 and "Traceback" not in done["output"]
    assert "Error: No column is left to learn from" in done["output"]
    assert done["running"] == [] and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "has_ray", "message"),
    [
        ([], False, "needs Ray. Install it with `pip install '.[ray]'`"),
        (["--app=nowhere"], True, "holds no Flower app"),
        (["--app=."], True, "is not FLAME"),
        (["--ray-address=auto"], True, "Give --shared"),
        (["--ray-address=ray://head", "--shared=."], True, "Give the head's HOST:PORT"),
        (["--shared=nowhere"], True, "There is no folder"),
    ],
)
def test_flower_simulation_names_a_mistake(flags, has_ray, message, tmp_path, monkeypatch, capsys):
    (tmp_path / "pyproject.toml").write_text('[tool.flwr.app.components]\nserverapp = "other:app"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(flower_simulation, "find_spec", lambda _: has_ray)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    # With no such study, nothing could start Ray even if a check were to let the mistake by.
    assert flower_simulation.main(["absent.yaml", *flags]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("machines", "sites", "workers", "on_gpu"),
    [
        ([{"CPU": 2}], 5, 2, False),
        ([{"CPU": 5, "GPU": 1}], 5, 5, True),
        ([{"CPU": 6, "GPU": 1}], 6, 6, True),
        ([{"CPU": 64, "GPU": 1}], 100, 8, True),
        ([{}, {"CPU": 16, "GPU": 2}, {"CPU": 16}], 6, 6, True),
        ([{"CPU": 32}, {"CPU": 32}], 4, 4, False),
        ([{"CPU": 32}, {"CPU": 4}], 1, 1, False),
    ],
)
def test_the_sites_share_the_gpus_or_else_the_cores(machines, sites, workers, on_gpu, monkeypatch):
    actors = pytest.importorskip("flwr.simulation.ray_transport.ray_actor", reason="needs Ray")
    monkeypatch.setattr("ray.nodes", lambda: [{"Resources": machine} for machine in machines])
    resources = worker_resources(machines, sites)
    assert actors.pool_size_from_resources(resources) == workers
    assert bool(resources["num_gpus"]) == on_gpu


# The app as `flwr run` sees it.


def test_the_bundle_holds_no_code_and_no_data(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    app = tmp_path / "app"
    (app / "site").mkdir(parents=True)
    for name in ("pyproject.toml", "LICENSE"):
        (app / name).write_bytes((ROOT / name).read_bytes())
    for name in ("study.yaml", "site/kit.yaml", "site/metrics.json", "site/app.py"):
        (app / name).write_text("{}")
    run("flwr", "build", "--app", app, cwd=tmp_path)
    (bundle,) = tmp_path.glob("*.fab")
    assert set(zipfile.ZipFile(bundle).namelist()) == {"pyproject.toml", "LICENSE", ".info/CONTENT"}
    assert PROJECT["project"]["version"] == __version__
    assert APP["components"] == flower_simulation.COMPONENTS


def flwr_run(grid, **config):
    flame_server.app.app(
        grid, Context(grid.run.run_id, 0, {}, RecordDict(), APP["config"] | config)
    )


def test_the_run_config_resumes_a_run_that_lost_its_quorum(brief, nodes, tmp_path):
    study, expected = brief
    out = str(tmp_path / "run")

    def fall_silent(site, message, answer):
        return None if kind_of(message) == "Validate" else answer()

    with pytest.raises(FlameError, match=r"go on with out='.*' resume=true"):
        flwr_run(LocalGrid(nodes, fall_silent), study=str(study), out=out)
    with pytest.raises(
        FlameError, match=r"Add resume=true to go on with it, or give another `out`"
    ):
        flwr_run(LocalGrid(nodes), study=str(study), out=out)
    flwr_run(LocalGrid(nodes), out=out, resume=True)
    assert model_files(tmp_path / "run") == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "Name the column to predict with `target`"),
        ({"target": "stage"}, "No SuperNode is connected"),
        ({"target": "stage", "set": "seed=1 network.round=3"}, "Did you mean 'network.rounds'"),
        ({"set": "name='a"}, "quote that is not closed"),
        ({"data": "table.csv"}, "`data` is for simulations"),
        ({"resume": True}, "Name the run to resume"),
        ({"resume": "false"}, "without quotes"),
    ],
)
def test_a_mistake_in_the_run_config_is_named(config, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FlameError, match=message):
        flwr_run(LocalGrid([]), **config)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ({}, "needs --node-config"),
        ({"partition-id": 0, "num-partitions": 3}, "needs --node-config"),
        ({"kit": "ward-7", "data": "table.csv"}, "ward-7 is not a kit"),
        ({"kit": "ward-7" * 100, "data": "table.csv"}, "File name too long"),
    ],
)
def test_a_bad_node_config_is_explained_to_the_operator_alone(config, told, capsys):
    flower.begin_run(1)
    message = Message(RecordDict(), 2, "query")
    reply = flame_client.app.app(message, Context(1, 2, config, RecordDict(), {}))
    assert explain(reply.error.reason) == Reason.FAILED
    assert json.loads(reply.error.reason) == ["FAILED", ""]
    assert told in capsys.readouterr().out
