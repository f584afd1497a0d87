"""Starting and ending `flame_client.fleet`. This is the server's only contact with the client."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from flame_common.errors import FlameError
from flame_common.system.processes import OWN_GROUP

# Five processes with a thread for each core are several times slower than with one thread each.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass
class Hospitals:
    process: subprocess.Popen[bytes]
    scratch: Path

    def start(self, sites: list[dict[str, str]]) -> None:
        self._send({"sites": sites})

    def dismiss(self) -> float:
        """End the hospitals, so that others can start. Return the CPU seconds of all so far."""
        receipt = self.scratch / "receipt"
        receipt.unlink(missing_ok=True)
        self._send({"sites": [], "receipt": str(receipt)})
        while not receipt.exists():
            if self.process.poll() is not None:
                raise FlameError("The hospital processes were killed, perhaps for memory.")
            time.sleep(0.01)
        return float(receipt.read_text())

    def _send(self, plan: dict[str, object]) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(plan).encode() + b"\n")
        self.process.stdin.flush()


@contextmanager
def standby() -> Iterator[Hospitals]:
    """Launch the fleet early: it imports torch while the coordinator reads the tables."""
    with tempfile.TemporaryDirectory(prefix="flame-") as scratch:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "flame_client.fleet", scratch],
            stdin=subprocess.PIPE,
            env={**os.environ, **ONE_THREAD},
            **OWN_GROUP,
        )
        try:
            yield Hospitals(process, Path(scratch))
        finally:
            assert process.stdin
            with suppress(OSError):  # a broken pipe, which Windows reports as an invalid argument
                process.stdin.close()
            process.wait()
