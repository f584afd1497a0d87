"""Studies on the machines and networks that hospitals have: Windows, a proxy, a slow link."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.relay import Relay
from flame_common.model import load_model
from support import proxies
from support.commands import wait_for
from support.federation import Program, consortium, files_in, redirect, rounds_in
from support.tables import patients
from support.wine import ROOT, Wine, missing_tools, windows_path

pytestmark = pytest.mark.slow

SITES = ("north", "east", "south")
CLIENT = ("-c", "import sys; from flame_client.cli import main; sys.exit(main())")
SERVER = ("-c", "import sys; from flame_server.cli import main; sys.exit(main())")
QUICK = ("--set=network.rounds=2", "--set=trees.rounds=3", "--set=importance_rows=0")


class WindowsProgram(Program):
    @property
    def output(self):
        return self.log.read_text("cp1252")


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr("support.federation.PATIENCE", 1200)


@pytest.fixture
def wine(tmp_path_factory):
    if missing := missing_tools():
        pytest.skip(f"these are not installed: {', '.join(missing)}")
    made = Wine(Path(os.environ.get("FLAME_WINE") or tmp_path_factory.getbasetemp() / "wine"))
    made.install()
    yield made
    made.close()


def on_windows(wine, folder, *arguments, **variables):
    (log := folder / "windows.log").write_bytes(b"")
    return WindowsProgram(wine.start(*arguments, cwd=folder, log=log, **variables), log)


def assert_all_hold_the_model(desk):
    model = files_in(desk.run / "model")
    for site in desk.sites:
        (folder,) = (desk.kits / site / "state").glob("models/*/")
        assert all((folder / name).read_bytes() == data for name, data in model.items())


@pytest.mark.skipif(not proxies.SQUID, reason="Squid is not installed")
def test_a_windows_site_a_site_behind_squid_and_a_third_finish_a_study(wine, tmp_path):
    with consortium(tmp_path, SITES) as desk, proxies.squid(desk.port) as (proxy, access_log):
        for number, site in enumerate(SITES):
            desk.write_table(site, patients(150, seed=number).rename(columns={"age": "Aβ42"}))
        proxies.dial_by_name(desk.kits, "east")
        env = {key: value for key, value in os.environ.items() if key not in proxies.VARIABLES}
        env["HTTPS_PROXY"] = f"{proxies.USER}:{proxies.PASSWORD}@{proxy}"
        where = ("--kit=kits\\north", "--data=north.csv")

        server = desk.serve(*QUICK, "--set=name=Aβ42", "--set=trees.mode=federated", rounds=2)
        server.says("listening")
        assert "A\\u03b242" in on_windows(wine, tmp_path, *CLIENT, "check", *where).ends()
        clients = [
            on_windows(wine, tmp_path, *CLIENT, "run", *where),
            desk.client("east", within=[], env=env),
            desk.client("south"),
        ]
        server.ends()
        for client in clients:
            assert "Round 2 of 2" in client.ends() and proxies.PASSWORD not in client.output
        assert "A\\u03b242" in clients[0].output
        wait_for(lambda: f"CONNECT {proxies.HOST}:{desk.port} ward" in access_log.read_text())
    assert_all_hold_the_model(desk)


def test_a_simulation_on_windows_writes_a_model_and_a_report(wine, tmp_path):
    patients(450).rename(columns={"age": "Aβ42"}).to_csv(tmp_path / "Zürich.csv", index=False)
    study = ("--data=Zürich.csv", "--target=stage", "--sites=3", "--set=sites_alone=false", *QUICK)
    on_windows(wine, tmp_path, *SERVER, "simulate", *study, "--out=run").ends()
    assert {"network", "trees"} <= set(load_model(tmp_path / "run").members)
    assert "Aβ42" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_the_windows_service_dials_and_stops(wine, tmp_path):
    def control(*arguments):
        wine.call("wine", "sc", *arguments)

    with consortium(tmp_path, SITES) as desk:
        log, name = tmp_path / "service.log", f"flame-client-{desk.port}"
        log.touch()
        paths = (wine.python, ROOT / "deploy" / "windows_service.py", log)
        python, script, written = map(windows_path, paths)
        kit, table = windows_path(desk.kits / "north"), windows_path(tmp_path / "north.csv")
        command = f"{python} {script} {written} run --stay --kit {kit} --data {table}"
        server = desk.serve()
        # Wine would otherwise shut down with its last window or console program.
        on_windows(
            wine, tmp_path, "-c", "import time; print('up', flush=True); time.sleep(600)"
        ).says("up")
        control("create", name, "binPath=", command)
        try:
            control("start", name)
            wait_for(lambda: "Connected to" in log.read_text("utf-8"))
            control("stop", name)
            server.says("north has disconnected")
        finally:
            control("delete", name)


def test_bootstrap_installs_flame_and_starts_it_on_windows(wine, tmp_path):
    copy = tmp_path / "flame"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    # pip finds the libraries there, and need not unpack a gigabyte under Wine.
    libraries = windows_path(wine.python.parent / "Lib" / "site-packages")
    output = on_windows(wine, copy, "bootstrap.py", "demo", "--help", PYTHONPATH=libraries).ends()
    assert "Successfully installed flame-fl" in output and "usage: flame simulate" in output


def test_a_transformer_is_trained_over_one_megabit_a_second(tmp_path):
    with consortium(tmp_path, SITES) as desk, Relay(desk.port, rate=1e6, delay=0.02) as link:
        redirect(desk.kits / "north", desk.port, link.port)
        clients = desk.clients()
        server = desk.serve("--set=network.model=ft-transformer", rounds=2)
        output = server.ends()
        assert all("Received the final model" in client.ends() for client in clients)
    assert "disconnected" not in output and "did not answer" not in output
    assert not any(line.get("missing") for line in rounds_in(desk.run))
    assert_all_hold_the_model(desk)
