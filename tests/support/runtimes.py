"""Flower's runtimes as a user starts them, in a network namespace that has loopback alone.

A test calls `isolated(scene, folder, ...)`, which runs that function of this file in there.
"""

import json
import os
import signal
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from benchmarks.isolation import require_loopback_only, run_isolated
from support.commands import BIN, is_alive, logged_rounds, wait_for

ROOT = Path(__file__).parents[2]

# Every Python process of a scene loads this. It notes each address that is dialled or looked up,
# and shortens the 3 s for which a SuperNode and the ServerApp sleep between polls.
_SITECUSTOMIZE = """
import os, sys, time

def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple):
            with open(os.environ["DIALLED"], "a") as file:
                print(address[0], file=file)

sys.addaudithook(note)
sleep = time.sleep
time.sleep = lambda seconds: sleep(0.3 if seconds == 3 else seconds)
"""


@cache
def _can_isolate():
    try:
        run_isolated(["true"])
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def isolated(scene, folder, *arguments, needs_ray=True):
    if needs_ray and not find_spec("ray"):
        pytest.skip("Ray is not installed")
    if not _can_isolate():
        pytest.skip("a loopback-only network namespace cannot be made here")
    hooks = folder / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    variables = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PYTHONPATH": f"{hooks}:{ROOT}:{ROOT / 'tests'}",
        "DIALLED": folder / "dialled.txt",
        "FLWR_HOME": folder / "flwr",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": 0.2,
    }
    call = json.dumps([scene.__name__, folder, *arguments], default=str)
    settings = [f"{name}={value}" for name, value in variables.items()]
    run_isolated(["env", *settings, sys.executable, "-m", "support.runtimes", call])
    return json.loads((folder / "outcome.json").read_text())


def _start(log, *command):
    with Path(log).open("w") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)


def _finish(*command):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    return {"status": done.returncode, "output": done.stdout}


def _running():
    """The namespace hides outside processes, so all but the scene and its parents are left."""
    own = {os.getpid(), *(process.pid for process in psutil.Process().parents())}
    return [p.name() for p in psutil.process_iter() if p.pid not in own and is_alive(p)]


def _files():
    return [path.name for path in Path(os.environ["TMPDIR"]).iterdir()]


def _listening():
    return {c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}


def _wait_for_port(port):
    wait_for(lambda: any(address.port == port for address in _listening()))


def _bundle():
    """The app without the checkout, whose .venv Flower would walk file by file."""
    Path("app").mkdir(exist_ok=True)
    for name in ("pyproject.toml", "LICENSE"):
        Path("app", name).write_bytes((ROOT / name).read_bytes())
    return "app"


def launcher(*flags):
    done = _finish("flower-simulation", *flags)
    dialled = Path("dialled.txt")
    hosts = sorted(set(dialled.read_text().split())) if dialled.exists() else []
    return {**done, "running": _running(), "files": _files(), "dialled": hosts}


def stopped_launcher(signal_name, *flags):
    process = _start("launcher.log", "flower-simulation", *flags, "--out=run")
    wait_for(lambda: logged_rounds(Path("run")) or process.poll() is not None, 300)
    during = {"before": _running(), "listening": sorted({a.ip for a in _listening()})}
    os.killpg(process.pid, signal.Signals[signal_name])  # as a terminal sends Ctrl-C
    status = process.wait(20)
    if signal_name == "SIGKILL":
        wait_for(lambda: not _running(), 20)
    output = Path("launcher.log").read_text()
    return {**during, "status": status, "output": output, "running": _running(), "files": _files()}


def cluster(*flags):
    """Two Ray nodes, of which only the second has cores to offer."""
    for options in (
        ["--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0"],
        ["--address=127.0.0.1:6379", "--num-cpus=2"],
    ):
        with Path("ray.log").open("a") as log:
            command = ["ray", "start", "--node-ip-address=127.0.0.1", *options]
            subprocess.run(command, stdout=log, stderr=log, check=True)
    done = _finish("flower-simulation", "--ray-address=127.0.0.1:6379", *flags)
    wait_for(lambda: not any("ClientApp" in name for name in _running()), 20)
    return {**done, "running": _running()}


def engine(nodes, *run_configs):
    command = ["flwr", "run", _bundle(), "--stream", f"--federation-config=num-supernodes={nodes}"]
    runs = [_finish(*command, f"--run-config={config}") for config in run_configs]
    return {"runs": runs, "files": _files()}


def superlink(node_configs, *run_configs):
    home = Path(os.environ["FLWR_HOME"])
    home.mkdir()
    (home / "config.toml").write_text(
        '[superlink]\ndefault = "test"\n'
        '[superlink.test]\naddress = "127.0.0.1:8000"\ninsecure = true\n'
    )
    _start("superlink.log", "flower-superlink", "--insecure", "--port=8000")
    _wait_for_port(8000)
    for number, config in enumerate(node_configs):
        os.environ["FLWR_HOME"] = f"{home}-{number}"
        flags = ["--superlink=127.0.0.1:8000", f"--port={9094 + number}", f"--node-config={config}"]
        _start(f"supernode-{number}.log", "flower-supernode", "--insecure", *flags)
    os.environ["FLWR_HOME"] = str(home)
    command = ["flwr", "run", _bundle(), "--stream"]
    return [_finish(*command, f"--run-config={config}") for config in run_configs]


if __name__ == "__main__":
    require_loopback_only()
    name, folder, *arguments = json.loads(sys.argv[1])
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    Path("outcome.json").write_text(json.dumps(globals()[name](*arguments)))
