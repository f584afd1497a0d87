"""Which web proxy leads to the coordinator, and what it says when it will not.

gRPC reads only lower-case variables, and dials directly if it cannot parse one. So the choice is
made here, and gRPC is told. No message quotes a setting, which may hold a password.
"""

import base64
import http.client
import ipaddress
import os
import re
import socket
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from flame_common.errors import FlameError
from flame_common.protocol.kit import KitSettings

PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
EXEMPTION_VARIABLES = ("no_grpc_proxy", "no_proxy", "NO_PROXY")
_FORM = "http://HOST:PORT or http://USER:PASSWORD@HOST:PORT"
# The login runs to the last "@", since people seldom escape their passwords.
_SETTING = re.compile(
    r"(?:(?P<scheme>[a-z0-9]+)://)?(?:(?P<login>.*)@)?"
    r"(?P<host>[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)


class NoTunnelError(Exception):
    """The proxy opened no tunnel, for a reason that may pass."""


@dataclass(frozen=True)
class Proxy:
    source: str  # the variable that names it
    host: str  # an IPv6 address is in brackets
    port: int
    authorization: str = field(repr=False)  # a header line, if there is a password

    def __str__(self) -> str:
        return f"proxy {self.address} (from {self.source})"

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def channel_options(self, server: KitSettings) -> list[tuple[str, int | str]]:
        """For a channel to `address`. TLS runs through the tunnel, and checks the server's name."""
        options: list[tuple[str, int | str]] = [
            ("grpc.http_connect_server", server.address),
            ("grpc.default_authority", server.address),
            ("grpc.ssl_target_name_override", server.host),
        ]
        if self.authorization:
            options.append(("grpc.http_connect_headers", self.authorization))
        return options

    def tunnel(self, server: KitSettings, seconds: float) -> socket.socket:
        """Connect to the server as gRPC would, in order to learn why it could not."""
        connection = self._dial(seconds)
        try:
            answer = self._ask(connection, server.address)
            if answer.status == http.HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                # Not tried again, since repeated wrong passwords lock an account.
                raise FlameError(f"The {self} {self._login_fault(answer)}")
            if not 200 <= answer.status < 300:
                raise NoTunnelError(f"The {self} {_refusal(answer, server)}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _dial(self, seconds: float) -> socket.socket:
        try:
            return socket.create_connection((self.host.strip("[]"), self.port), seconds)
        except socket.gaierror:
            fault = "has a name that is unknown on this network. Check its spelling."
        except ConnectionRefusedError:
            fault = "is not listening. Check its port."
        except OSError:
            fault = "cannot be reached. Check its address with the network team."
        raise NoTunnelError(f"The {self} {fault}")

    def _ask(self, connection: socket.socket, target: str) -> http.client.HTTPResponse:
        lines = filter(None, (f"CONNECT {target} HTTP/1.0", f"Host: {target}", self.authorization))
        try:
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            with http.client.HTTPResponse(connection, method="CONNECT") as answer:
                answer.begin()
                return answer
        except TimeoutError:
            fault = f"has no answer from {target}. A firewall beyond it may drop that traffic."
        except (http.client.HTTPException, OSError):
            fault = "does not answer as a web proxy. Check its port."
        raise NoTunnelError(f"The {self} {fault}")

    def _login_fault(self, answer: http.client.HTTPResponse) -> str:
        offered = answer.getheader("Proxy-Authenticate", "basic")
        if not re.search(r"(^|,)\s*basic\b", offered, re.IGNORECASE):
            return (
                "wants a kind of login that FLAME lacks, such as NTLM or Kerberos. Ask the network "
                "team for Basic authentication, or to let this machine through without a login."
            )
        if self.authorization:
            return "rejected the user name or password. Correct them, and write any % as %25."
        return "wants a password. Set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT."


def _refusal(answer: http.client.HTTPResponse, server: KitSettings) -> str:
    if answer.status == http.HTTPStatus.FORBIDDEN and server.port != 443:
        return (
            f"forbids {server.address}. Many proxies allow only port 443: ask the network team to "
            f"allow CONNECT to port {server.port}, or the admin to use port 443."
        )
    if answer.status == http.HTTPStatus.FORBIDDEN:
        return f"forbids {server.address}. Ask the network team to allow that address."
    if answer.getheader("X-Squid-Error", "").startswith("ERR_DNS_FAIL"):
        return f"does not know the name '{server.host}'. Check it with the admin."
    if answer.status >= http.HTTPStatus.INTERNAL_SERVER_ERROR:
        return (
            f"cannot reach {server.address}. The admin may not have started the study yet. If the "
            f"server is inside this network, NO_PROXY must list {server.host}."
        )
    return f"opens no tunnel, and answers with HTTP status {answer.status}. Check its port."


def proxy_for(server: KitSettings) -> Proxy | None:
    if server.is_loopback or _is_exempt(server):
        return None
    for variable in PROXY_VARIABLES:
        if setting := _read(variable):
            return _parse(variable, setting)
    # Windows and macOS keep a proxy in the system's settings too.
    setting = urllib.request.getproxies().get("https", "").strip()
    if setting and not urllib.request.proxy_bypass(server.host):
        return _parse("the system's settings", setting)
    return None


def _read(variable: str) -> str:
    return os.environ.get(variable, "").strip().strip("\"'")  # cmd's `set` keeps the quotes


def _parse(source: str, setting: str) -> Proxy:
    parts = _SETTING.fullmatch(setting)
    if not parts or not 0 < (port := int(parts["port"] or 80)) < 1 << 16:
        raise FlameError(f"The proxy in {source} cannot be read. Write it as {_FORM}.")
    if (parts["scheme"] or "http").lower() != "http":
        raise FlameError(
            f"The proxy in {source} is of a kind that FLAME cannot use, such as socks5:// or "
            f"https://. Write it as {_FORM}; the tunnel through it is encrypted all the same."
        )
    authorization = ""
    if parts["login"]:
        login = base64.b64encode(unquote_to_bytes(os.fsencode(parts["login"]))).decode()
        authorization = f"Proxy-Authorization: Basic {login}"
    return Proxy(source, parts["host"], port, authorization)


def _is_exempt(server: KitSettings) -> bool:
    listed = ",".join(map(_read, EXEMPTION_VARIABLES)).casefold()
    return any(_covers(entry, server) for entry in re.findall(r"[^,;\s]+", listed))


def _covers(entry: str, server: KitSettings) -> bool:
    host = server.host.casefold()
    entry = entry.removesuffix(f":{server.port}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")
