"""Running jobs on every core, in processes that pay for their imports once."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Self

from flame_common.system.files import write_atomically
from flame_common.system.processes import OWN_GROUP
from flame_server.compare.jobs import Assignment
from flame_server.simulation.hospitals import ONE_THREAD


class _Process:
    def __init__(self, kind: str) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `end`)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "flame_server.compare.worker", kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env={**os.environ, **ONE_THREAD},
            **OWN_GROUP,
        )

    def run(self, assignment: Assignment) -> str | None:
        """Return why the job failed, if it did. What it printed is then kept beside its result."""
        start = os.fstat(self._output.fileno()).st_size
        log = Path(assignment.result).with_suffix(".log")
        log.unlink(missing_ok=True)
        if not (failure := self._ask(assignment)):
            return None
        self._output.seek(start)
        if printed := self._output.read():
            write_atomically(log, printed, private=True)
            return f"{failure} See {log}"
        return failure

    def _ask(self, assignment: Assignment) -> str | None:
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError, ValueError):  # it has died, or been dismissed
            process.stdin.write(assignment.model_dump_json().encode() + b"\n")
            process.stdin.flush()
        if reply := process.stdout.readline():
            failure: str | None = json.loads(reply)
            return failure
        if (status := process.wait()) < 0:
            return f"Its process was ended by signal {-status}, perhaps for want of memory."
        return f"Its process ended with status {status}."

    def dismiss(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def end(self) -> None:
        assert self._process.stdout
        self.dismiss()
        self._process.wait()
        self._process.stdout.close()
        self._output.close()


class Workers:
    """A job that fails, even by killing its process, costs the others nothing."""

    def __init__(self, at_once: int) -> None:
        self.at_once = at_once
        self._threads = ThreadPoolExecutor(at_once)
        # torch and LightGBM never share a process.
        self._idle = {kind: queue.SimpleQueue[_Process]() for kind in ("federated", "classical")}
        self._started: list[_Process] = []
        self._starting = threading.Lock()
        self._is_closing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._is_closing = True
        for process in self._started:
            process.dismiss()
        self._threads.shutdown(cancel_futures=True)
        for process in self._started:
            process.end()

    def run(self, assignments: Sequence[Assignment]) -> Iterator[tuple[Assignment, str | None]]:
        """Yield each assignment as it ends, with why it failed."""
        futures = {
            self._threads.submit(self._run, assignment): assignment for assignment in assignments
        }
        for future in as_completed(futures):
            yield futures[future], future.result()

    def _run(self, assignment: Assignment) -> str | None:
        kind = "classical" if assignment.job.kind == "classical" else "federated"
        with self._starting:
            if self._is_closing:
                return "It was stopped."
            if self._idle[kind].empty():
                self._started.append(process := _Process(kind))
            else:
                process = self._idle[kind].get()
        if failure := process.run(assignment):
            process.dismiss()  # nothing that the failure left behind may reach another job
        else:
            self._idle[kind].put(process)
        return failure
