"""Listening for browsers, as the dashboard and the calculator do."""

import os
import socket

import uvicorn
from starlette.applications import Starlette

from flame_common.errors import FlameError
from flame_common.system.terminal import log
from flame_server.output.access import Address, choose_token, token_variable


class PageServer:
    def __init__(self, command: str, listen: str | None, usual_port: int) -> None:
        self._command, self._any_port = command, not listen
        self._address = Address.parse(listen) if listen else Address("127.0.0.1", usual_port)
        self._given = os.environ.get(token_variable(command))
        self.token = choose_token(self._address, self._given, command)

    def serve(self, app: Starlette) -> None:
        with _listen(self._address, any_port=self._any_port) as listener:
            url = Address(self._address.host, listener.getsockname()[1]).url
            if self._given:
                url += f" and asks for the token in {token_variable(self._command)}."
            elif self.token:
                url += f"?token={self.token}"
            if not self._address.is_loopback:
                log.warning(
                    "The page and its token are not encrypted. Prefer an SSH tunnel or a proxy."
                )
            # Otherwise an answer's body waits 40 ms for its header to be acknowledged.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            log.info("The %s is at %s", self._command, url)
            config = uvicorn.Config(
                app, log_level="error", lifespan="off", ws="none", proxy_headers=False
            )
            uvicorn.Server(config).run([listener])


def _listen(address: Address, *, any_port: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        if any_port:  # probably another copy has the usual one
            return _listen(Address(address.host, 0), any_port=False)
        raise FlameError(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            "Give another --listen."
        ) from None
