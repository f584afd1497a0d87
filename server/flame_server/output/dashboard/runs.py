"""The runs that a dashboard shows. A folder of runs is watched for new ones."""

import os
import threading
from collections import Counter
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
        self.older: list[str] = []  # the names of the runs that the last reading passed over
        with self.reading() as found:
            if self.problems and not found:
                raise FlameError(self.problems[0])
        for path in paths:
            # An empty folder is one in which a run is about to start.
            if not self._runs_in(path) and any(each.is_file() for each in path.glob("[!.]*")):
                raise FlameError(f"{path} holds no run. Give a run's folder, or a folder of runs.")

    @contextmanager
    def reading(self, wanted: str | None = None) -> Iterator[list[RunRecord]]:
        """The recent runs and the `wanted` one, up to date, and safe from other threads."""
        with self._lock:
            groups = [self._runs_in(path) for path in self._paths]
            recent = [run for group in groups for run in _recent(group, wanted)]
            found = dict.fromkeys([*recent, *(run for group in groups for run in group)])
            names = Counter(path.name for path in found)
            named = [(p, p.name if names[p.name] == 1 else str(p)) for p in found]
            self._records = {key: self._records.get(key) or RunRecord(*key) for key in named}
            self.older = [name for path, name in named if path not in recent]
            readable, self.problems = [], []
            for record in self._records.values():
                if record.name in self.older:
                    continue
                try:
                    readable.append(record.refresh())
                except (FlameError, OSError) as error:
                    self.problems.append(str(error))
            yield readable

    def _runs_in(self, path: Path) -> list[Path]:
        """The most recently active come first."""
        if _last_round(path) is not None:
            return [path]
        times = {run: time for run in path.glob("*") if (time := _last_round(run)) is not None}
        return sorted(times, key=times.__getitem__, reverse=True)


def _recent(runs: Sequence[Path], wanted: str | None) -> list[Path]:
    """An older run that is asked for takes the place of the least recent."""
    kept = sorted(runs, key=lambda run: wanted not in (run.name, str(run)))[:_MOST_IN_A_FOLDER]
    # By when they started: runs that are live together must not keep changing places.
    return sorted(kept, key=_started, reverse=True)


def _started(path: Path) -> float:
    with suppress(OSError):
        return RunFiles(path).study.stat().st_mtime
    return float("inf")
