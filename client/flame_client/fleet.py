"""The hospitals of a simulation: `python -m flame_client.fleet SCRATCH`.

Imports are paid once, then a process is forked for each hospital. Each line of standard input
lists, as JSON, hospitals to replace the last. When it closes, for whatever reason, they all end.
"""

import contextlib
import json
import logging
import multiprocessing
import os
import shutil
import sys
import threading
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from flame_common.system.files import write_atomically
from flame_common.system.memory import importing, tune_memory
from flame_common.system.processes import take_standard_input
from flame_common.system.terminal import showing

_MOST_PROCESSES = max(16, os.cpu_count() or 1)
_MOST_PROCESSES_ON_A_GPU = 4  # each opens a CUDA context, of some hundreds of megabytes


def _attend(site: dict[str, Any]) -> None:
    import grpc

    from flame_client.link.stream import attend, new_context
    from flame_common.protocol.kit import Kit

    with contextlib.suppress(grpc.RpcError):  # the coordinator reports its own failure
        attend(Kit.open(Path(site["kit"]), "site"), new_context(site))


def _host(sites: list[dict[str, Any]]) -> None:
    for site in sites:
        threading.Thread(target=_attend, args=(site,), daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent
    with showing(logging.ERROR):
        wait([parent.sentinel])
    os._exit(0)


def _end_hospitals() -> None:
    for host in multiprocessing.active_children():
        host.kill()
        host.join()


def _start_hospitals(sites: list[dict[str, Any]]) -> None:
    import torch

    # This process has no thread, channel or GPU context, so forking is safe where it is allowed.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    # Unlike is_available(), device_count() leaves CUDA usable after a fork.
    most = _MOST_PROCESSES_ON_A_GPU if torch.cuda.device_count() else _MOST_PROCESSES
    count = min(len(sites), most)
    for first in range(count):
        context.Process(target=_host, args=(sites[first::count],)).start()


def load_what_all_need() -> None:
    """A site on its own loads most of this when a request first needs it."""
    from flame_client import answers
    from flame_client.site.secret_random import normal_quantiles
    from flame_common.computations import closed_list

    answering = [f"{answers.__name__}.{module.name}" for module in iter_modules(answers.__path__)]
    for name in ("flame_client.link.stream", "grpc._channel", "scipy.optimize", *answering):
        import_module(name)
    closed_list()
    normal_quantiles()


def main(scratch: Path) -> None:
    tune_memory()
    with importing():
        load_what_all_need()
    try:
        for plan in map(json.loads, take_standard_input()):
            _end_hospitals()
            _start_hospitals(plan["sites"])
            if receipt := plan.get("receipt"):
                spent = os.times()
                seconds = spent.children_user + spent.children_system
                write_atomically(Path(receipt), str(seconds).encode())
    finally:
        _end_hospitals()
        # It holds copies of the user's rows, which a killed coordinator cannot remove.
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # unloading torch would add half a second to every run
