"""Clean installs, the image's install steps, the single-folder client and its systemd unit.

The slow tests install from the network. TORCH_INDEX names the index of CPU torch, if pip's own
does not serve it, and FLAME_CLIENT a client that is built already.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pyreadstat
import pytest

from flame_common.model import load_model
from support.commands import BIN, logged_rounds, run, wait_for
from support.tables import patients, save

ROOT = Path(__file__).parents[2]
UNIT = ROOT / "deploy" / "flame-client.service"
BUILD_CLIENT = [sys.executable, ROOT / "deploy" / "build_client.py"]
TORCH_INDEX = os.environ.get("TORCH_INDEX", "")
QUICK = ["--set=network.rounds=2", "--set=network.warm_start_epochs=1", "--set=trees.rounds=5"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these packages are for Linux")


def build_stage():
    """The Dockerfile's instructions that make /opt/flame."""
    text = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", "")
    stage = text.partition(" AS build\n")[2].partition("\nFROM ")[0]
    return re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE)


def test_the_builder_is_sent_what_the_dockerfile_copies_and_no_more():
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    copied = {s for kind, text in build_stage() if kind == "COPY" for s in text.split()[:-1]}
    assert next(rule for rule in rules if not rule.startswith("#")) == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((ROOT / source).exists() for source in copied)


@pytest.mark.slow
def test_the_dockerfile_installs_a_working_flame_with_cpu_torch(tmp_path):
    source, prefix = tmp_path / "src", tmp_path / "flame"
    environment = {**os.environ, "TORCH_INDEX": TORCH_INDEX}
    environment.pop("PYTHONPATH", None)
    for kind, text in build_stage():
        if kind == "WORKDIR":
            source.mkdir()
        elif kind in ("ARG", "ENV"):
            environment.setdefault(*text.split("=", 1))
        elif kind == "COPY":
            *names, target = text.split()
            for name in names:
                if (ROOT / name).is_dir():
                    ignore = shutil.ignore_patterns("__pycache__")
                    shutil.copytree(ROOT / name, source / target, ignore=ignore)
                else:
                    shutil.copy(ROOT / name, source / target)
        else:
            assert kind == "RUN"
            script = text.replace("/opt/flame", shlex.quote(str(prefix)))
            script = re.sub(r"^python\b", shlex.quote(sys.executable), script)
            subprocess.run(script, shell=True, cwd=source, env=environment, check=True)
    shutil.rmtree(source)  # the final stage has only the environment

    programs = prefix / "bin"
    assert list(prefix.glob("lib/*/site-packages/torch-*+cpu.dist-info")), "set TORCH_INDEX"
    subprocess.run([programs / "pip", "check"], check=True)
    assert os.access(programs / "flame-health", os.X_OK)
    assert "FLAME" in run(programs / "flame-client", "--version", cwd=tmp_path).stdout
    run(programs / "flame", "simulate", *QUICK, "--out=run", cwd=tmp_path)
    assert {"network", "trees"} <= set(load_model(tmp_path / "run").members)
    shutil.rmtree(prefix)  # over a gigabyte, and pytest keeps its last folders


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo_and_a_table(
    tmp_path, monkeypatch, public_data, source
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    programs = tmp_path / "env" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)

    def pip(*arguments):
        subprocess.run([programs / "pip", "--quiet", *arguments], cwd=tmp_path, check=True)

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    install = ("install", "--constraint", ROOT / "constraints.txt")
    pip(*install, *([f"--index-url={TORCH_INDEX}"] * bool(TORCH_INDEX)), "--no-deps", "torch")
    pip(*install, package)
    table = [f"--data={public_data / 'indo_rct.csv'}", "--target=outcome", "--ignore=bleed"]
    for out, flags in {"demo": [], "table": table}.items():
        run(programs / "flame", "simulate", *flags, f"--out={out}", cwd=tmp_path)
        assert (tmp_path / out / "report.html").exists()
    shutil.rmtree(programs.parent)


def test_the_build_script_never_overwrites(tmp_path):
    (tmp_path / "kept").touch()
    done = subprocess.run([*BUILD_CLIENT, "--out", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and "Give another --out" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.slow
def test_a_failed_build_names_its_step_and_leaves_nothing(tmp_path):
    done = subprocess.run(
        [*BUILD_CLIENT, "--out", tmp_path / "client", "--torch-index", tmp_path.as_uri()],
        env={"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Installing torch failed" in done.stderr
    assert not any(tmp_path.iterdir())


@pytest.fixture
def built_client(tmp_path):
    if built := os.environ.get("FLAME_CLIENT"):
        yield Path(built).resolve() / "flame-client"
        return
    folder = tmp_path / "built"
    subprocess.run([*BUILD_CLIENT, "--out", folder, "--torch-index", TORCH_INDEX], check=True)
    yield folder / "flame-client"
    shutil.rmtree(folder)


@pytest.mark.slow
def test_the_built_client_takes_part_with_no_python(built_client, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    provision = ["--host=127.0.0.1", f"--port={port}", "--sites=text,excel,parquet", "--out=kits"]
    run("flame", "provision", *provision, cwd=tmp_path)
    reference, text = save(tmp_path, patients(seed=0), patients(seed=1))
    tables = {"text": text, "excel": tmp_path / "Zürich.xlsx", "parquet": tmp_path / "p.parquet"}
    patients(seed=2).to_excel(tables["excel"], index=False)
    patients(seed=3).to_parquet(tables["parquet"])
    bare = {"PATH": str(tmp_path / "nothing")}

    with ExitStack() as stack:

        def start(name, *command, env=None):
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def said(name):
            return (tmp_path / f"{name}.log").read_text()

        def site(name):
            return f"--kit=kits/{name}", f"--data={tables[name]}", f"--state=state/{name}"

        study = ["--target=stage", f"--set=trees.reference={reference}", *QUICK]
        study += ["--set=network.model=tabm"]  # its packages need the most imports
        serve = [BIN / "flame", "serve", "--kit=kits/server", "--out=run", *study]
        processes = {"server": start("server", *serve)}
        wait_for(lambda: "listening" in said("server"))
        assert start("check", built_client, "check", *site("excel"), env=bare).wait(90) == 0
        pyreadstat.write_sav(patients(), spss := tmp_path / "p.sav")
        checking = start("spss", built_client, "check", site("text")[0], f"--data={spss}", env=bare)
        assert checking.wait(90) == 0, said("spss")
        for name in ("text", "excel"):
            processes[name] = start(name, built_client, "run", *site(name), env=bare)
        staying = start("parquet", built_client, "run", "--stay", *site("parquet"), env=bare)
        for name, process in processes.items():
            assert process.wait(300) == 0, said(name)
        wait_for(lambda: "The study has ended" in said("parquet"))
        staying.terminate()
        assert f"SuccessExitStatus={staying.wait(30)}\n" in UNIT.read_text()

    members = load_model(tmp_path / "run").members
    assert {"network", "trees"} <= set(members) and logged_rounds(tmp_path / "run") == 2
    for name in tables:
        assert "Traceback" not in said(name)
        (received,) = filter(Path.is_dir, (tmp_path / "state" / name / "models").iterdir())
        assert load_model(received).members == members


def test_the_client_accepts_the_units_command(tmp_path):
    (command,) = re.findall(r"^ExecStart=(.*)", UNIT.read_text(), re.MULTILINE)
    _, *arguments = command.replace(" /", f" {tmp_path}/").split()
    assert "--stay" in arguments
    done = run("flame-client", *arguments, cwd=tmp_path, status=1)  # a wrong flag gives 2
    assert f"{tmp_path}/etc/flame/kit is not a kit" in done.stderr


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("=/opt/flame-client/", f"={BIN}/"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # It exits 0 on a key or value that it ignores, but names the file.
    assert done.returncode == 0 and UNIT.name not in done.stdout + done.stderr, done.stderr
