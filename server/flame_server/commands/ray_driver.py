"""The process that holds Ray and the Simulation Engine for `flower-simulation`.

It leads a process group, which its parent kills. If the parent dies first, standard input closes
and it kills the group itself.
"""

import json
import logging
import math
import os
import secrets
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flame_common.errors import FlameError
from flame_common.system.terminal import log, showing
from flame_common.transport import flower
from flame_server.app import run_on
from flame_server.simulation import COMPONENTS
from flame_server.simulation.hospitals import ONE_THREAD

_MOST_ON_A_GPU = 8  # each process holds a CUDA context of its own
_LONGEST_RAY_FOLDER = 40  # Ray puts sockets below it, and a socket's path holds 103 bytes or so


def worker_resources(machines: Sequence[Mapping[str, float]], sites: int) -> dict[str, float]:
    """What each worker reserves. The engine starts as many as fit, and a site needs only one."""
    with_gpu = [machine for machine in machines if machine.get("GPU") and machine.get("CPU")]
    cores = [machine.get("CPU", 0) for machine in with_gpu or machines]
    if max(cores) < 1:
        raise FlameError("The Ray cluster offers no CPU. Add a worker with `ray start --address`.")
    if not with_gpu:
        return {"num_cpus": min(max(sum(cores) // sites, 1), max(cores)), "num_gpus": 0}
    sharing = min(math.ceil(sites / sum(machine["GPU"] for machine in with_gpu)), _MOST_ON_A_GPU)
    # Ray counts in ten-thousandths, and rounding up would leave the last worker without a share.
    return {"num_cpus": 1, "num_gpus": 10_000 // sharing / 10_000}


def _start_ray(address: str | None, scratch: Path, sites: int) -> list[dict[str, float]]:
    """Join the cluster or start a private Ray, and return each machine's resources."""
    os.environ.update(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0")
    if not address:
        # Whoever reaches Ray can run code in it. Despite its name, the first of these keeps Ray
        # on loopback on Linux too; the token shuts out this machine's other users.
        os.environ.update(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        )
    import ray  # reads the environment

    options: dict[str, Any] = {"address": address}
    if not address:
        import torch

        # Even with the dashboard and usage statistics off, Ray starts the dashboard's process,
        # which asks the clouds' metadata addresses where it is. The engine has no use for it.
        resolve_name("ray._private.node:Node").start_api_server = lambda *_, **__: None
        options = {
            "address": "local",
            "include_dashboard": False,
            "num_cpus": min(sites, _usable_cores()),
            "num_gpus": int(torch.cuda.is_available()),
        }
        if len(bytes(scratch / "ray")) <= _LONGEST_RAY_FOLDER:
            options["_temp_dir"] = str(scratch / "ray")
    variables = {**ONE_THREAD, flower.SITES_VARIABLE: os.environ[flower.SITES_VARIABLE]}
    try:
        ray.init(**options, logging_level=logging.ERROR, runtime_env={"env_vars": variables})
    except (OSError, RuntimeError, ValueError) as error:
        raise FlameError(f"Ray did not start: {error}") from None
    return [node["Resources"] for node in ray.nodes()]  # type: ignore[no-untyped-call]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _end_with_parent(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)  # it holds copies of the user's rows
    os.killpg(os.getpid(), signal.SIGKILL)


def main(plan: dict[str, Any]) -> None:
    scratch, sites = Path(plan["scratch"]), plan["run_config"]["sites"]
    threading.Thread(target=_end_with_parent, args=(scratch,), daemon=True).start()

    def leave(error: Exception | None = None) -> None:
        """At once: the engine would take seconds to wind down what is about to be killed."""
        if isinstance(error, FlameError | OSError):
            Path(plan["mistake"]).write_text(str(error))
        elif error:
            traceback.print_exception(error)
        os._exit(1 if error else 0)

    server = ServerApp()

    @server.main()
    def coordinate(grid: Grid, _: Context) -> None:
        try:
            run_on(grid, plan["run_config"])
        except Exception as error:
            leave(error)
        leave()

    try:
        resources = worker_resources(_start_ray(plan["ray_address"], scratch, sites), sites)
        share = resources["num_gpus"]
        device = f"a GPU, with {share:.0%} of it for each worker" if share else "the CPU"
        log.info("Flower's Simulation Engine runs %d sites on %s.", sites, device)
        flower.run_engine(server, resolve_name(COMPONENTS["clientapp"]), sites, resources)
    except Exception as error:
        leave(error)


if __name__ == "__main__":
    with showing():
        main(json.loads(sys.argv[1]))
