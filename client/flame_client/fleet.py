"""The hospitals of a simulation: `python -m flame_client.fleet`.

Imports are paid once, then a process is forked for each hospital. The first line of standard input
lists them as JSON; when standard input closes, for whatever reason, they all end.
"""

import contextlib
import gc
import json
import logging
import multiprocessing
import os
import shutil
import sys
import threading
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import grpc
import scipy.optimize  # noqa: F401

import flame_client.answers.training  # noqa: F401  (loads torch before the fork)
from flame_client.link import attend, new_context
from flame_common.kit import Kit
from flame_common.memory import keep_freed_memory
from flame_common.terminal import showing

_MOST_PROCESSES = max(16, os.cpu_count() or 1)


def _attend(site: dict[str, Any]) -> None:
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


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    plan = json.loads(line)
    keep_freed_memory()
    gc.freeze()  # keeps the imported modules' pages shared between the processes
    # No thread, channel or GPU context exists yet, so forking is safe where the system allows it.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    count = min(len(plan["sites"]), _MOST_PROCESSES)
    hosts = [context.Process(target=_host, args=(plan["sites"][i::count],)) for i in range(count)]
    try:
        for host in hosts:
            host.start()
        sys.stdin.read()
    finally:
        for host in multiprocessing.active_children():
            host.kill()
            host.join()
        # It holds copies of the user's rows, which a killed coordinator cannot remove.
        shutil.rmtree(plan["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # unloading torch would add half a second to every run
