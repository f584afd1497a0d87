"""The runs that a dashboard shows. A folder of runs is watched for new ones."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from flame_common.errors import FlameError
from flame_server.storage.files import RunFiles
from flame_server.storage.record import RunRecord

_MOST_IN_A_FOLDER = 8  # as many as there are colours


def _last_round(path: Path) -> float | None:
    """None for a folder that is no run."""
    with suppress(OSError):
        return RunFiles(path).rounds.stat().st_mtime
    return None


class Runs:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keep links)
        self._records: dict[tuple[Path, str], RunRecord] = {}
        self._lock = threading.Lock()
        self.problems: list[str] = []
        with self.reading() as found:
            if self.problems and not found:
                raise FlameError(self.problems[0])
        for path in paths:
            # An empty folder is one in which a run is about to start.
            if not self._runs_in(path) and any(each.is_file() for each in path.glob("[!.]*")):
                raise FlameError(f"{path} holds no run. Give a run's folder, or a folder of runs.")

    @contextmanager
    def reading(self) -> Iterator[list[RunRecord]]:
        """Every readable run, up to date, and safe from other threads' reading meanwhile."""
        with self._lock:
            found = dict.fromkeys(run for path in self._paths for run in self._runs_in(path))
            names = [path.name for path in found]
            named = [(p, p.name if names.count(p.name) == 1 else str(p)) for p in found]
            self._records = {key: self._records.get(key) or RunRecord(*key) for key in named}
            readable, self.problems = [], []
            for record in self._records.values():
                try:
                    readable.append(record.refresh())
                except (FlameError, OSError) as error:
                    self.problems.append(str(error))
            yield readable

    def _runs_in(self, path: Path) -> list[Path]:
        if _last_round(path) is not None:
            return [path]
        times = {run: time for run in path.glob("*") if (time := _last_round(run)) is not None}
        newest = sorted(times, key=times.__getitem__)[-_MOST_IN_A_FOLDER:]
        # By when they started: runs that are live together must not keep changing places.
        return sorted(newest, key=_started, reverse=True)


def _started(path: Path) -> float:
    with suppress(OSError):
        return RunFiles(path).study.stat().st_mtime
    return float("inf")
