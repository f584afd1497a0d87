"""A run's folder: its study, its log of rounds, its results, and the state to resume from."""

import json
import os
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
import yaml
from numpy.typing import NDArray

from flame_common.errors import FlameError
from flame_common.study import NetworkSettings, Study
from flame_common.study.file import dump_settings
from flame_common.system.files import require_vacant, write_atomically
from flame_server.federation.dispatch import Traffic
from flame_server.storage.files import FORMAT_VERSION, RunFiles
from flame_server.storage.metrics import Metrics

_CHECKPOINT_FORMAT = 2


class WriteError(FlameError):
    """A round could not be saved. The rounds before it are safe."""


class Saved(NamedTuple):
    """A checkpoint as it is stored."""

    facts: str  # JSON
    arrays: dict[str, NDArray[Any]]
    format_version: int = _CHECKPOINT_FORMAT


class RunFolder(RunFiles):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @classmethod
    def choose(cls, out: Path | None) -> "RunFolder":
        """Pick a folder that holds nothing yet, without creating it."""
        if out is None:
            stamp = time.strftime("runs/%Y%m%d-%H%M%S")
            names = (Path(f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
            out = next(name for name in names if not name.exists())
        require_vacant(out, "--out")
        return cls(out)

    @property
    def is_complete(self) -> bool:
        """Whether the results are written and the model has been sent to the sites."""
        return self.metrics.exists() and not self.state.exists()

    def create(self, study: Study, *, resume: bool = False) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.rounds.touch(exist_ok=resume)  # of two new runs racing for it, one loses here
        except OSError as error:
            raise FlameError(
                f"Cannot create {self.path}: {error.strerror}. Give another --out."
            ) from None
        self.write_study(study)

    def write_study(self, study: Study) -> None:
        write_atomically(self.study, dump_settings(study).encode())

    def record_network(self, network: NetworkSettings) -> None:
        """Some of its defaults wait for the cohort's size. Paths stay as they were written."""
        stored = yaml.safe_load(self.study.read_bytes())
        self.write_study(Study.model_validate({**stored, "network": network.model_dump()}))

    def write_metrics(self, metrics: Metrics) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **metrics}, indent=1, allow_nan=False)
        write_atomically(self.metrics, text.encode())

    def end_round(
        self,
        phase: str,
        number: int,
        traffic: Traffic,
        checkpoint: Saved | None = None,
        **figures: Any,
    ) -> None:
        """Save the checkpoint and then log the round, while the sites start on the next one."""
        self.flush()
        record = {
            "phase": phase,
            "round": number,
            "seconds": round(time.perf_counter() - traffic.started, 4),
            "sites": traffic.sites,
            "bytes_up": traffic.bytes_up,
            **figures,
            **({"missing": traffic.missing} if traffic.missing else {}),
        }
        self._writing = self._writer.submit(self._write, json.dumps(record) + "\n", checkpoint)

    def save(self, checkpoint: Saved) -> None:
        self.flush()
        self._write("", checkpoint)

    def flush(self) -> None:
        writing, self._writing = self._writing, None
        try:
            if writing:
                writing.result()
        except FlameError as error:
            raise WriteError(str(error)) from None

    def _write(self, line: str, checkpoint: Saved | None) -> None:
        if checkpoint:
            header = {
                "format_version": str(checkpoint.format_version),
                "facts": checkpoint.facts,
                "log_size": str(self.rounds.stat().st_size),
                "log_line": line,
            }
            write_atomically(self.state, safetensors.numpy.save(checkpoint.arrays, header))
        self._append(line)

    def _append(self, line: str, *, at: int | None = None) -> None:
        try:
            with self.rounds.open("ab") as log:
                if at is not None:
                    log.truncate(min(at, log.tell()))
                log.write(line.encode())
                log.flush()
                os.fsync(log.fileno())  # the next checkpoint counts on these bytes
        except OSError as error:
            raise FlameError(f"Cannot write {self.rounds}: {error.strerror}.") from None

    def read_checkpoint(self) -> tuple[Saved, dict[str, str]] | None:
        if not self.state.exists():
            return None
        try:
            with safetensors.safe_open(self.state, "numpy") as file:
                header, names = file.metadata(), file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
        except safetensors.SafetensorError:
            raise FlameError(f"{self.state} is damaged. Delete it to start again.") from None
        if (version := int(header["format_version"])) > _CHECKPOINT_FORMAT:
            raise FlameError(f"{self.path} was started by a newer FLAME. Resume it with that.")
        return Saved(header["facts"], arrays, version), header

    def restore(self) -> Saved | None:
        """Return the last checkpoint, and make the log end with its round."""
        if not (saved := self.read_checkpoint()):
            self._append("", at=0)
            return None
        checkpoint, header = saved
        if not self.metrics.exists():
            self._append(header["log_line"], at=int(header["log_size"]))
        return checkpoint

    def discard_state(self) -> None:
        shutil.rmtree(self.state.parent, ignore_errors=True)
