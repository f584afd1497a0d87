"""The Compose file: what it declares, and its own commands run as processes on loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pandas as pd
import pytest
import yaml

from flame_common.model import load_model
from flame_common.protocol.kit import Kit
from flame_server.simulation.demo import synthetic_cohort
from flame_server.simulation.demo_federation import SITES, deal_out
from support.commands import BIN, logged_rounds, wait_for
from support.federation import free_port

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "docker-compose.yml").read_text())["services"]
STAGES = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")
QUICK = "--set network.rounds=2 --set trees.rounds=3 --set importance_rows=0"
SHELL = {"FLAME_FLAGS": QUICK, "FLAME_DASHBOARD_TOKEN": "a-token-for-these-tests"}


def mounts(name):
    """Each mount point of a service, with its volume or host folder."""
    return {v.split(":")[1]: v.split(":")[0] for v in SERVICES[name]["volumes"]}


def words(command):
    return shlex.split(command) if isinstance(command, str) else command


class Project:
    """Stands in for the engine: a volume is a folder, and the network is loopback."""

    def __init__(self, root, stack):
        self.root, self._stack = root, stack
        self.dashboard, self._started = f"127.0.0.1:{free_port()}", {}
        self._network = {
            "server": "127.0.0.1",
            "8443": str(free_port()),
            "0.0.0.0:8050": self.dashboard,
        }
        for name in SERVICES:
            for target, source in mounts(name).items():
                self.volume(source).mkdir(parents=True, exist_ok=True)
                link = root / name / target.lstrip("/")
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(self.volume(source))

    def volume(self, source):
        return self.root / "volumes" / source

    def _spawn(self, name, command, output):
        def local(word):
            word = self._network.get(word, word).replace("$$", "$")
            return re.sub(r"(?<!\S)/", "./", word)  # so a path works only if it is mounted

        declared = SERVICES[name].get("environment", {})
        environment = {key: value or SHELL[key] for key, value in declared.items()}
        environment["PATH"] = os.pathsep.join(map(str, (BIN, DEPLOY, os.defpath)))
        process = subprocess.Popen(
            list(map(local, words(command))),
            cwd=self.root / name,
            env=environment,
            stdout=output,
            stderr=output,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def start(self, name):
        with (self.root / f"{name}.log").open("w") as log:
            return self._spawn(name, SERVICES[name]["command"], log)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def is_healthy(self, name):
        kind, *command = SERVICES[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self._spawn(name, command, subprocess.DEVNULL).wait(5) == 0

    def up(self):
        """Start each service once its `depends_on` holds, and wait for the study's to exit 0."""
        started = self._started = {n: p for n, p in self._started.items() if p.poll() is None}
        healthy = set()

        def holds(name, condition):
            if condition == "service_healthy":
                return name in healthy
            assert condition == "service_completed_successfully"
            return name in started and started[name].poll() == 0

        def advance():
            time.sleep(0.3)  # each pass starts up to six health checks
            for name, service in SERVICES.items():
                needs = service.get("depends_on", {})
                if name not in started:
                    if all(holds(other, need["condition"]) for other, need in needs.items()):
                        if name == "server":  # kits are there, and nothing runs yet
                            assert not any(map(self.is_healthy, ("server", *SITES)))
                        started[name] = self.start(name)
                    continue
                assert not started[name].poll(), self.log(name)
                if "healthcheck" in service and name not in healthy and self.is_healthy(name):
                    healthy.add(name)
            ending = SERVICES.keys() - {"dashboard"}
            return all(holds(name, "service_completed_successfully") for name in ending)

        wait_for(advance, seconds=400)
        assert healthy == {"server", *SITES}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The project after one `up`."""
    if sys.platform != "linux":
        pytest.skip("the health check reads Linux's /proc")
    with ExitStack() as stack:
        project = Project(tmp_path_factory.mktemp("compose"), stack)
        project.up()
        yield project


def test_up_runs_the_study_and_each_hospital_receives_the_model(project):
    run = min(project.volume("./results").iterdir())
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["synthetic"] and not metrics["pooled_rows"]
    assert metrics["test"]["sites"] == 5
    assert logged_rounds(run) == 2
    members = load_model(run).members
    assert {"network", "trees"} <= set(members)
    for site in SITES:
        received = (project.volume(f"{site}-state") / "models").glob("*/")
        assert members in [load_model(folder).members for folder in received]


def test_the_dashboard_found_the_run_and_shows_it_only_for_the_token(project):
    run = min(project.volume("./results").iterdir())
    with httpx.Client(base_url=f"http://{project.dashboard}", trust_env=False, timeout=60) as web:
        assert web.get("/").status_code == 401
        page = web.get(f"/?token={SHELL['FLAME_DASHBOARD_TOKEN']}", follow_redirects=True).text
        assert run.name in page and page.count("has the model") == len(SITES)
        assert web.get(f"/report?run={run.name}").text == (run / "report.html").read_text()


def test_each_party_is_dealt_its_own_key_and_rows_alone(project):
    dealt = project.volume("")
    keys = {path for path, content in contents(dealt).items() if b"PRIVATE KEY" in content}
    keys = {key for key in keys if not key.relative_to(dealt).parts[0].endswith("-state")}
    assert keys == {dealt / party / "kit" / "key.pem" for party in ("server", *SITES)}
    assert not any(key.stat().st_mode & 0o077 for key in keys)
    assert [Kit.open(dealt / site / "kit", "site").name for site in SITES] == list(SITES)
    patients = [pd.read_parquet(dealt / site / "patients.parquet")["RID"] for site in SITES]
    assert sorted(pd.concat(patients)) == sorted(synthetic_cohort(seed=0)["RID"])
    assert min(map(len, patients)) >= 30
    assert {path.name for path in (dealt / "server").iterdir()} == {"kit", "study.yaml"}


def test_setup_keeps_whole_volumes_and_starts_afresh_when_one_was_removed(project, tmp_path):
    out = shutil.copytree(project.volume(""), tmp_path / "federation")
    before, settings = contents(out), Kit.open(out / "server" / "kit", "server").settings
    deal_out(out, settings.host, settings.port)
    assert contents(out) == before
    shutil.rmtree(out / "site-3")
    deal_out(out, settings.host, settings.port)
    authority = Kit.open(out / "server" / "kit", "server").authority
    assert {Kit.open(out / site / "kit", "site").authority for site in SITES} == {authority}
    assert (out / "site-3" / "patients.parquet").exists()


@pytest.mark.slow
def test_a_second_up_finishes_a_new_run_and_leaves_the_first(project):
    results = project.volume("./results")
    (first,) = results.iterdir()
    before = contents(first)
    project.up()
    (second,) = set(results.iterdir()) - {first}
    assert (second / "metrics.json").exists()
    assert contents(first) == before


def test_each_container_mounts_only_what_is_its_own():
    assert SERVICES["server"]["volumes"] == ["server:/input:ro", "./results:/results:z"]
    assert mounts("results") == {"/results": "./results"}
    assert SERVICES["dashboard"]["volumes"] == ["./results:/results:ro,z"]
    assert SERVICES["dashboard"]["networks"] == ["dashboard"]  # so it reaches no other service
    for site in SITES:
        assert SERVICES[site]["volumes"] == [f"{site}:/input:ro", f"{site}-state:/state"]
    assert SERVICES["setup"]["network_mode"] == SERVICES["results"]["network_mode"] == "none"


@pytest.mark.parametrize("name", SERVICES)
def test_no_container_is_root_and_only_the_dashboard_publishes_a_port_on_loopback(name):
    service = SERVICES[name]
    assert not {"user", "privileged"} & set(service)
    assert service.get("ports") == (["127.0.0.1:8050:8050"] if name == "dashboard" else None)
    assert service["read_only"] and service["cap_drop"] == ["ALL"]
    target = service.get("build", {}).get("target")
    stage = next(s for s in STAGES if f" AS {target}\n" in s) if target else STAGES[-1]
    assert re.findall(r"^USER (.*)", stage, re.MULTILINE) == ["1000:1000"]
    # A named volume on a folder that the image lacks would belong to root.
    named = {point for point, source in mounts(name).items() if not source.startswith(".")}
    assert named <= set(stage.partition("--owner flame")[2].split())


def test_the_real_compose_accepts_the_file_and_reads_it_as_these_tests_do():
    if not (compose := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed")
    done = subprocess.run(
        [compose, "config"],
        cwd=DEPLOY,
        env={**os.environ, "FLAME_FLAGS": QUICK, "TORCH_INDEX": "https://mirror.invalid/cpu"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    resolved = yaml.safe_load(done.stdout)["services"]
    assert {name: words(service["command"]) for name, service in resolved.items()} == {
        name: words(service["command"]) for name, service in SERVICES.items()
    }
    assert resolved["server"]["environment"] == {"FLAME_FLAGS": QUICK}
    build = resolved["setup"]["build"]
    assert build["args"] == {"TORCH_INDEX": "https://mirror.invalid/cpu"}
    assert Path(build["context"], build["dockerfile"]).samefile(DEPLOY / "Dockerfile")
