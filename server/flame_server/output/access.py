"""Who may see a served page: this machine's own browsers, or whoever has the token."""

import ipaddress
import re
import secrets
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from flame_common.errors import FlameError
from flame_server.output.pages import render

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # each page carries the rest itself
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)


def token_variable(command: str) -> str:
    return f"FLAME_{command.upper()}_TOKEN"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        parts = _HOST_AND_PORT.fullmatch(text)
        if not parts or not parts[3] or int(parts[3]) > 65535:
            raise FlameError(f"--listen '{text}' must be an address and a port, like 0.0.0.0:8050.")
        return cls(parts[1] or parts[2], int(parts[3]))

    @property
    def is_loopback(self) -> bool:
        return _is_loopback(self.host)

    @property
    def url(self) -> str:
        host = "localhost" if self.host in ("0.0.0.0", "::") else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/"


def choose_token(address: Address, given: str | None, command: str = "dashboard") -> str | None:
    if given and not re.fullmatch(r"[\w.~-]{16,}", given, re.ASCII):
        raise FlameError(
            f"{token_variable(command)} must be at least 16 letters, digits or dashes. "
            "Unset it, and a token is made if one is needed."
        )
    return given or (None if address.is_loopback else secrets.token_urlsafe(24))


def turn_away(request: Request, token: str | None, command: str = "dashboard") -> Response | None:
    """The answer to a request that does not get the page it asked for."""
    variable = token_variable(command)
    host = _HOST_AND_PORT.fullmatch(request.headers.get("host", ""))
    if not token:
        # A stranger's page can point its own name at 127.0.0.1, but cannot choose this header.
        if host and _is_loopback(host[1] or host[2]):
            return None
        text = f"Open the {command} as localhost. Under any other name it needs {variable}."
        return PlainTextResponse(text, 403)

    def is_right(offered: str) -> bool:
        return secrets.compare_digest(offered.encode(), token.encode())

    cookie = f"flame-{host[3] if host else None}"  # a browser shares cookies between ports
    path, offered = request.scope["path"], request.query_params.get("token", "")
    is_page, run = path in ("/", "/report"), request.query_params.get("run")
    if is_page and is_right(offered):
        # This takes the token out of the address bar, and so out of screenshots and bookmarks.
        response = RedirectResponse(
            f".{path}?{urlencode({'run': run})}" if run else f".{path}", 303
        )
        response.set_cookie(cookie, token, httponly=True, samesite="lax")
        return response
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    if is_right(bearer) or is_right(request.cookies.get(cookie, "")):
        return None
    challenge = {"WWW-Authenticate": "Bearer"}
    if not is_page:
        return PlainTextResponse(f"This {command} needs its token.", 401, challenge)
    form = render(
        "token.html", command=command, run=run, was_offered=bool(offered), variable=variable
    )
    return HTMLResponse(form, 401, challenge)
