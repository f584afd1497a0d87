"""A simulation on Flower's Simulation Engine, started by `flwr run` or by `flower-simulation`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from flwr.app import UserConfig
from flwr.serverapp import Grid

from flame_common.errors import FlameError
from flame_common.study.file import load_study
from flame_common.transport import flower
from flame_server.federation.authority import Authority
from flame_server.run.coordinator import run_study
from flame_server.simulation.launcher import Runtime, run_simulation

_DYING_SECONDS = 3


def simulate_on(
    grid: Grid, study_file: Path | None, overrides: Mapping[str, Any], out: Path | None
) -> None:
    """For `flwr run`, where the engine is up before the study is staged."""
    nodes = flower.count_simulated_nodes(grid)
    study = load_study(study_file, overrides)
    if not (study.sites or study.site_column or len(study.data) > 1):
        overrides = {**overrides, "sites": nodes}
    listing = flower.simulated_sites(grid.run.run_id)

    def run(_: Authority, sites: list[dict[str, str]], run_config: UserConfig) -> None:
        if len(sites) != nodes:
            raise FlameError(
                f"The study has {len(sites)} sites and the engine {nodes} SuperNodes. "
                f'Add --federation-config "num-supernodes={len(sites)}".'
            )
        listing.write_text(json.dumps(sites))
        run_study(grid, run_config)

    def remove_rows() -> None:
        shutil.rmtree(listing.parent, ignore_errors=True)

    listing.parent.mkdir(mode=0o700)
    flower.add_exit_handler(remove_rows)  # `flwr stop` ends the process without unwinding
    try:
        run_simulation(study_file, overrides, out, listing.parent, run)
    finally:
        remove_rows()


def on_the_engine(scratch: Path, ray_address: str | None) -> Runtime:
    """Run the engine in a process group of its own, so that one signal ends it and all of Ray."""

    def run(_: Authority, sites: list[dict[str, str]], run_config: UserConfig) -> None:
        listing, mistake = scratch / "sites.json", scratch / "mistake.txt"
        listing.write_text(json.dumps(sites))
        plan = {
            "scratch": str(scratch),
            "mistake": str(mistake),
            "ray_address": ray_address,
            "run_config": run_config,
        }
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "flame_server.commands.ray_driver", json.dumps(plan)],
            stdin=subprocess.PIPE,
            env={**os.environ, flower.SITES_VARIABLE: str(listing)},
            start_new_session=True,
        ) as driver:
            try:
                status = driver.wait()
            finally:
                _end_group(driver)
        if mistake.exists():
            raise FlameError(mistake.read_text())
        if status:
            raise FlameError(f"The Simulation Engine stopped unexpectedly, with status {status}.")

    return run


def _end_group(leader: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _DYING_SECONDS
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for zombies
        while time.monotonic() < deadline:
            os.killpg(leader.pid, signal.SIGKILL)
            leader.wait()
            time.sleep(0.02)
