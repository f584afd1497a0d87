"""A run as the pages read it, live or finished. Nothing here writes to the run."""

import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from flame_common.errors import FlameError
from flame_server.storage.files import FORMAT_VERSION, RunFiles

Json = dict[str, Any]
_IN_EVERY_ROUND = {"phase", "round", "seconds", "sites", "bytes_up"}


class RunRecord:
    """`refresh` reads only what has changed, so following a long run stays cheap."""

    def __init__(self, path: Path, name: str = "") -> None:
        self.files, self.name = RunFiles(path), name or path.resolve().name
        self.study: Json = {}
        self.metrics: Json = {}
        self.status: Json = {}
        self.rounds: list[Json] = []
        self.by_phase: dict[str, list[Json]] = defaultdict(list)
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._offset, self._last_line = 0, b""

    def refresh(self) -> "RunRecord":
        """Raises `FlameError` if a file is damaged or from a newer FLAME."""
        self.status = self._read(self.files.status, json.loads, self.status)
        self.study = self._read(self.files.study, yaml.safe_load, self.study)
        self.metrics = self._read(self.files.metrics, json.loads, self.metrics)
        with suppress(FileNotFoundError):
            self._read_rounds()
        return self

    def setting(self, key: str) -> Any:
        """None for a key that the run's version of FLAME did not have."""
        value: Any = self.study
        for step in key.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        return value

    @property
    def version(self) -> str:
        """Changes whenever the rounds do."""
        return f"{self._offset}.{hash(self._last_line)}"

    def _read(self, path: Path, parse: Callable[[bytes], Any], known: Json) -> Json:
        try:
            stat = path.stat()
            if (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) == self._stamps.get(path):
                return known
            content = dict(parse(path.read_bytes()))
            is_newer = content.get("format_version", 1) > FORMAT_VERSION
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, yaml.YAMLError):
            raise FlameError(f"{path} is damaged. Copy the run again.") from None
        if is_newer:
            raise FlameError(f"{path} was written by a newer FLAME. Open it with that.")
        self._stamps[path] = stamp
        return content

    def _read_rounds(self) -> None:
        with self.files.rounds.open("rb") as log:
            log.seek(self._offset - len(self._last_line))
            if log.read(len(self._last_line)) != self._last_line:  # a resume has cut it back
                self.rounds, self.by_phase = [], defaultdict(list)
                self._offset, self._last_line = log.seek(0), b""
            for line in log:
                if not line.endswith(b"\n"):  # still being written
                    break
                self._offset, self._last_line = self._offset + len(line), line
                with suppress(ValueError, AttributeError):  # one torn line hides no other
                    if (record := json.loads(line)).keys() >= _IN_EVERY_ROUND:
                        self.rounds.append(record)
                        self.by_phase[record["phase"]].append(record)
