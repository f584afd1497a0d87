"""`flame dashboard`: a read-only view of live and finished runs."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from flame_common.errors import FlameError
from flame_common.system.terminal import log
from flame_server.output.dashboard.app import build_app
from flame_server.output.dashboard.runs import Runs
from flame_server.output.dashboard.tensorboard_logs import following
from flame_server.output.serving import PageServer

_PORT = 8050
_START_SECONDS = 10


def serve_dashboard(paths: Sequence[Path], listen: str | None, tensorboard: Path | None) -> None:
    server = PageServer("dashboard", listen, _PORT)
    _wait_for(paths)
    runs = Runs(paths)
    with following(runs, tensorboard) if tensorboard else nullcontext():
        server.serve(build_app(runs, server.token))


def _wait_for(paths: Sequence[Path]) -> None:
    """A study that was started at the same moment has yet to make its folder."""
    deadline = time.monotonic() + _START_SECONDS
    for path in paths:
        if not path.exists():
            log.info("Waiting %d s for %s to appear.", _START_SECONDS, path)
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        if not path.is_dir():
            raise FlameError(f"{path} is no folder. Give a run's folder, as named by its --out.")
