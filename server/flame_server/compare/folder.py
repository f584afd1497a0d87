"""A comparison's folder, which keeps each finished job's predictions so that none is repeated."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout

from flame_common import __version__
from flame_common.errors import FlameError
from flame_common.numerics.metrics import Floats
from flame_common.study import Study
from flame_common.system.files import is_vacant, write_atomically
from flame_server.compare.jobs import Job

FORMAT_VERSION = 1
_MARK, _LOCK = "comparison.json", ".lock"


@dataclass
class JobResult:
    probabilities: dict[str, Floats]  # for the validation and the test rows, in the files' order
    facts: dict[str, Any]

    def save(self, path: Path) -> None:
        arrays = {part: np.ascontiguousarray(p) for part, p in self.probabilities.items()}
        data = safetensors.numpy.save(arrays, {"facts": json.dumps(self.facts)})
        write_atomically(path, data, private=True)

    @classmethod
    def load(cls, path: Path) -> "JobResult":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                parts, facts = file.keys(), json.loads(file.metadata()["facts"])
                return cls({part: file.get_tensor(part) for part in parts}, facts)
        except safetensors.SafetensorError:
            raise FlameError(f"{path} is damaged. Delete it, and it is trained again.") from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)[:60]


class ComparisonFolder:
    def __init__(self, out: Path | None, study: Study) -> None:
        table = study.data[0].name.partition(".")[0] if study.name == "study" else study.name
        self.path = out or Path("comparisons", _file_name(table))
        self._subject = {"target": study.target, "tables": list(map(_digest, study.data))}
        self._reference = _digest(study.trees.reference) if study.trees.reference else ""

    @contextmanager
    def opened(self) -> Iterator[None]:
        mark, path = self.path / _MARK, self.path
        expected = json.dumps({"format_version": FORMAT_VERSION, **self._subject}).encode()
        if mark.is_file() and mark.read_bytes() != expected:
            raise FlameError(
                f"{path} holds a comparison on another table or target. Give another --out."
            )
        if not mark.is_file() and not is_vacant(path):
            raise FlameError(f"{path} exists already, and holds no comparison. Give another --out.")
        write_atomically(mark, expected)
        try:
            lock = FileLock(path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise FlameError(f"A comparison is running in {path}. Give another --out.") from None
        with lock:
            yield

    def result_of(self, job: Job) -> Path:
        """Named by all that it depends on, so that a changed setting never meets an old result."""
        reference = self._reference if job.study.trees.reference else ""
        key = hashlib.sha256(f"{__version__} {reference} {job.identity}".encode()).hexdigest()
        model = {"classical": job.name, "network": job.study.network.model}.get(job.kind, job.kind)
        name = f"{_file_name(model)}-seed{job.study.seed}-{key[:16]}.safetensors"
        return self.path / "predictions" / name
