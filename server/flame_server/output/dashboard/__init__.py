"""`flame dashboard`: a read-only view of live and finished runs."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import uvicorn

from flame_common.errors import FlameError
from flame_common.system.terminal import log
from flame_server.output.dashboard.access import TOKEN_VARIABLE, Address, choose_token
from flame_server.output.dashboard.app import build_app
from flame_server.output.dashboard.runs import Runs
from flame_server.output.dashboard.tensorboard_logs import following

_DEFAULT = Address("127.0.0.1", 8050)
_START_SECONDS = 10


def serve_dashboard(paths: Sequence[Path], listen: str | None, tensorboard: Path | None) -> None:
    address = Address.parse(listen) if listen else _DEFAULT
    token = choose_token(address, os.environ.get(TOKEN_VARIABLE))
    _wait_for(paths)
    runs = Runs(paths)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(address, any_port=not listen))
        if tensorboard:
            stack.enter_context(following(runs, tensorboard))
        url = Address(address.host, listener.getsockname()[1]).url
        if token and token != os.environ.get(TOKEN_VARIABLE):
            url += f"?token={token}"
        elif token:
            url += f" and asks for the token in {TOKEN_VARIABLE}."
        if not address.is_loopback:
            log.warning(
                "The page and its token are not encrypted. Prefer an SSH tunnel or a proxy."
            )
        log.info("The dashboard is at %s", url)
        config = uvicorn.Config(
            build_app(runs, token),
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
        )
        uvicorn.Server(config).run([listener])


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


def _listen(address: Address, *, any_port: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        if any_port:  # probably another dashboard has the usual one
            return _listen(Address(address.host, 0), any_port=False)
        raise FlameError(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            "Give another --listen."
        ) from None
