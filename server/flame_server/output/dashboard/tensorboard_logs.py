"""Copying the runs' rounds into TensorBoard logs as they end."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flame_common.errors import FlameError
from flame_common.system.files import require_vacant
from flame_server.output.dashboard.runs import Runs
from flame_server.storage.record import Json

_EVERY_SECONDS = 1


def _scalars(line: Json) -> Iterator[tuple[str, float, int]]:
    """Each with its round."""
    for name in ("seconds", "sites", "bytes_up", "train_loss"):
        if line.get(name) is not None:
            yield name, line[name], line["round"]
    validation: Json = line.get("validation") or {}
    number: Any = validation.get("of_round", line["round"])
    for name in ("loss", "macro_f1"):
        if validation.get(name) is not None:
            yield f"validation_{name}", validation[name], number


@contextmanager
def following(runs: Runs, folder: Path) -> Iterator[None]:
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise FlameError(
            'TensorBoard is not installed. In FLAME\'s folder, run: pip install ".[tensorboard]"'
        ) from None
    require_vacant(folder, "folder")
    folder.mkdir(parents=True, exist_ok=True)
    writers: dict[Path, Any] = {}
    copied: dict[Path, int] = {}
    ended = threading.Event()

    def copy() -> None:
        with runs.reading() as records:
            new = {run: run.rounds[copied.get(run.files.path, 0) :] for run in records}
        for run, lines in new.items():
            if (path := run.files.path) not in writers:
                writers[path] = Writer(str(folder / run.name.lstrip("/")))
            for line in lines:
                for name, value, step in _scalars(line):
                    writers[path].add_scalar(f"{line['phase']}/{name}", value, step)
            writers[path].flush()
            copied[path] = copied.get(path, 0) + len(lines)

    def follow() -> None:
        copy()
        while not ended.wait(_EVERY_SECONDS):
            copy()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        copy()
        for writer in writers.values():
            writer.close()
