"""Proxies as people set them, and each way in which they fail. All of them are on loopback."""

import base64
import socket
from contextlib import suppress
from dataclasses import replace

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_client.link.proxy import _parse, proxy_for
from flame_client.link.stream import open_channel
from flame_client.link.troubleshooting import diagnose
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, KitSettings
from flame_common.study.file import update
from flame_common.transport.link import CHECK, SERVICE, VERSION
from flame_server.federation.link.service import open_link
from support.federation import free_port, issue
from support.proxies import (
    HOST,
    PASSWORD,
    SQUID,
    USER,
    VARIABLES,
    ScriptedProxy,
    dial_by_name,
    squid,
)

LOGIN = f"{USER}:{PASSWORD}@"
OPEN = "HTTP/1.1 200 Connection established\r\n\r\n"


@pytest.fixture(autouse=True)
def setenv(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("urllib.request.getproxies", dict)
    return monkeypatch.setenv


@pytest.fixture
def kit(tmp_path):
    issue(tmp_path / "kits", free_port(), sites=["north"])
    dial_by_name(tmp_path / "kits", "north")
    return Kit.open(tmp_path / "kits" / "north", "site")


def server(kit, kits=None):
    own = Kit.open((kits or kit.folder.parent) / "server", "server")
    return open_link(own, f"127.0.0.1:{kit.settings.port}", patient=True, welcome=b"welcome")


def greeting(kit):
    with open_channel(kit) as channel:
        return channel.unary_unary(f"/{SERVICE}/{CHECK}")(b"", timeout=60, metadata=VERSION)


def explanation(kit):
    try:
        text = f"Waits: {diagnose(kit)}"
    except FlameError as error:
        text = f"Stops: {error}"
    assert "s3cr" not in text
    return text


def chosen(host="flame.example.org"):
    return proxy_for(KitSettings(role="site", host=host, port=8443))


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "grpc_proxy"])
@pytest.mark.parametrize(
    ("setting", "address", "login"),
    [
        ("http://gate.test:3128/", "gate.test:3128", None),
        ("gate.test:3128", "gate.test:3128", None),
        (' "HTTP://gate" ', "gate:80", None),
        ("[::1]:8080", "[::1]:8080", None),
        ("http://WARD\\ann:p%40ss%25@gate:1", "gate:1", b"WARD\\ann:p@ss%"),
        ("ann@ward:p@/#:ss@gate:1", "gate:1", b"ann@ward:p@/#:ss"),
    ],
)
def test_a_setting_is_read_as_it_was_meant(setenv, variable, setting, address, login):
    setenv(variable, setting)
    proxy = chosen()
    assert proxy.address == address
    assert base64.b64decode(proxy.authorization.rpartition(" ")[2]) == (login or b"")
    assert "Basic" not in f"{proxy} {proxy!r}"


@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
@pytest.mark.parametrize(
    ("listed", "host", "is_direct"),
    [
        ("localhost, Example.org", "flame.example.org", True),
        ("a;*.example.org", "flame.example.org", True),
        (".example.org:8443", "flame.example.org", True),
        ("*", "flame.example.org", True),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("", "127.0.0.1", True),
        ("192.0.2.0/30", "192.0.2.7", False),
        ("ample.org,,", "flame.example.org", False),
        ("example.org:443", "flame.example.org", False),
    ],
)
def test_exemptions(setenv, variable, listed, host, is_direct):
    setenv("HTTPS_PROXY", "gate:1")
    setenv(variable, listed)
    assert (chosen(host) is None) == is_direct


def test_the_systems_setting_serves_when_no_variable_does(setenv, monkeypatch):
    assert chosen() is None
    monkeypatch.setattr("urllib.request.getproxies", lambda: {"https": "http://system:1"})
    assert chosen().host == "system"
    setenv("HTTPS_PROXY", "gate:1")
    assert chosen().host == "gate"


@pytest.mark.parametrize(
    ("setting", "fault"),
    [
        (f"{LOGIN}gate:port", "cannot be read"),
        (f"{LOGIN}gate:70000", "cannot be read"),
        (f"{LOGIN}gate..test:1", "cannot be read"),
        (f"http://{USER}:s3cret", "cannot be read"),
        ("http://gate/proxy.pac", "cannot be read"),
        (f"socks5://{LOGIN}gate:1080", "of a kind"),
        (f"https://{LOGIN}gate:1", "of a kind"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(setenv, setting, fault):
    setenv("HTTPS_PROXY", setting)
    with pytest.raises(FlameError, match=f"HTTPS_PROXY.* {fault}") as raised:
        chosen()
    assert "s3cr" not in str(raised.value)


@given(st.text(), st.text(":/@[]%.1a \r\n"))
def test_no_setting_crashes_or_adds_a_header(login, rest):
    for setting in (rest, f"{login}@{rest}", f"{login}@gate"):
        with suppress(FlameError):
            proxy = _parse("HTTPS_PROXY", setting)
            assert (proxy.address + proxy.authorization).isprintable()


def test_grpc_takes_the_tunnel_and_still_checks_the_servers_name(kit, setenv):
    with server(kit), ScriptedProxy(OPEN, onward=kit.settings.port) as proxy:
        setenv("HTTPS_PROXY", LOGIN + proxy.address)
        assert greeting(kit) == b"welcome"
        (request,) = proxy.requests
        assert request.startswith(f"CONNECT {kit.settings.address} ")
        assert base64.b64encode(LOGIN[:-1].encode()).decode() in request

        misnamed = replace(kit, settings=update(kit.settings, host="other.test"))
        with pytest.raises(grpc.RpcError):
            greeting(misnamed)
        assert "but the kit dials 'other.test'" in explanation(misnamed)


@pytest.mark.parametrize(
    ("answer", "login", "outcome", "fault"),
    [
        ("407 No\r\nProxy-Authenticate: Basic realm=x", "", "Stops", "wants a password"),
        ("407 No\r\nProxy-Authenticate: NTLM, Basic", LOGIN, "Stops", "rejected the user name"),
        ("407 No\r\nProxy-Authenticate: Negotiate", LOGIN, "Stops", "NTLM or Kerberos"),
        ("403 No", LOGIN, "Waits", "allow only port 443"),
        ("503 No\r\nX-Squid-Error: ERR_DNS_FAIL 0", LOGIN, "Waits", "does not know the name"),
        (f"502 {PASSWORD}", LOGIN, "Waits", f"NO_PROXY must list {HOST}"),
        ("405 No", LOGIN, "Waits", "HTTP status 405"),
        ("nonsense", LOGIN, "Waits", "does not answer as a web proxy"),
    ],
)
def test_each_refusal_has_its_message(kit, setenv, answer, login, outcome, fault):
    with ScriptedProxy(f"HTTP/1.1 {answer}\r\n\r\n") as proxy:
        setenv("HTTPS_PROXY", login + proxy.address)
        text = explanation(kit)
    assert text.startswith(f"{outcome}: The proxy {proxy.address} (from HTTPS_PROXY)")
    assert fault in text


def test_a_proxy_that_is_absent_silent_or_unknown(kit, setenv, monkeypatch):
    def unknown(*_):
        raise socket.gaierror

    setenv("HTTPS_PROXY", f"{LOGIN}127.0.0.1:{free_port()}")
    assert "is not listening" in explanation(kit)
    monkeypatch.setattr("flame_client.link.troubleshooting._SECONDS", 0.2)
    with ScriptedProxy("") as proxy:
        setenv("HTTPS_PROXY", LOGIN + proxy.address)
        assert "has no answer from" in explanation(kit)
    monkeypatch.setattr(socket, "create_connection", unknown)  # so nothing is looked up
    assert "has a name that is unknown" in explanation(kit)


def test_a_proxy_that_inspects_tls(kit, setenv, tmp_path):
    issue(tmp_path / "inspector", 1, sites=["north"])
    with server(kit, tmp_path / "inspector"), ScriptedProxy(OPEN, kit.settings.port) as proxy:
        setenv("HTTPS_PROXY", LOGIN + proxy.address)
        with pytest.raises(grpc.RpcError):
            greeting(kit)
        assert "seems to inspect TLS" in explanation(kit)


@pytest.mark.skipif(not SQUID, reason="Squid is not installed")
def test_the_real_squid(kit, setenv):
    with squid(allowed_port=443) as (address, _):
        setenv("HTTPS_PROXY", LOGIN + address)
        assert "allow only port 443" in explanation(kit)
    with squid(allowed_port=kit.settings.port) as (address, _):
        setenv("HTTPS_PROXY", address)
        assert "wants a password" in explanation(kit)
        setenv("HTTPS_PROXY", f"{USER}:wrong@{address}")
        assert "rejected the user name or password" in explanation(kit)
        setenv("HTTPS_PROXY", LOGIN + address)
        assert "may not have started the study" in explanation(kit)
        with server(kit):
            assert greeting(kit) == b"welcome"
