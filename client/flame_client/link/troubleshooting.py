"""Why a connection failed, in the operator's words. gRPC itself only says "unavailable"."""

import os
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime

from cryptography import x509

from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, certificate_fault

_SECONDS = 5


def _proxy_variable(kit: Kit) -> str | None:
    """The variable that sends gRPC through a proxy, if one does. These are gRPC's own rules."""
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    endings = tuple(filter(None, map(str.strip, exempt.casefold().split(","))))
    if kit.settings.is_loopback or kit.settings.host.casefold().endswith(endings):
        return None
    names = ("grpc_proxy", "https_proxy", "http_proxy")
    return next((name for name in names if os.environ.get(name)), None)


def diagnose(kit: Kit) -> str:
    """Describe a fault that waiting may cure, or raise for one that it cannot."""
    Kit.open(kit.folder, "site")  # the site's own certificate may have expired since it started
    host, address = kit.settings.host, kit.settings.address
    if proxy := _proxy_variable(kit):
        return (
            f"{address} cannot be reached through the proxy that {proxy} names. If the study has "
            f"started, the proxy must allow that address, or no_proxy must list {host}."
        )
    # Nothing is sent on this connection: it only fetches the certificate, to check it below.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host, kit.settings.port), _SECONDS) as plain,
            tls.wrap_socket(plain, server_hostname=host) as secure,
        ):
            certificate = x509.load_der_x509_certificate(secure.getpeercert(True) or b"")
    except socket.gaierror:
        return f"The name '{host}' is unknown on this network. Check it with the admin."
    except ConnectionRefusedError:
        return f"Nothing is listening at {address}. The admin may not have started the study yet."
    except (ssl.SSLEOFError, ConnectionError):  # as a forwarded port does with nothing behind
        return f"{address} hangs up at once. The admin may not have started the study yet."
    except ssl.SSLError:
        return f"What answers at {address} is not a FLAME server. Check the port with the admin."
    except OSError:
        return f"{address} does not answer. The firewall must allow outgoing TCP to that address."

    if fault := certificate_fault(certificate, kit.authority):
        remedy = (
            "The admin can renew it."
            if certificate.not_valid_after_utc < datetime.now(UTC)
            else "Ask the admin whether this kit is the current one, and the network team whether "
            "a firewall inspects TLS."
        )
        raise FlameError(f"The certificate of the server at {address} {fault}. {remedy}")
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if (certified := str(names[0].value)).casefold() != host.casefold():
            raise FlameError(
                f"The server is certified as '{certified}', but the kit dials '{host}'."
            )
    return f"The server at {address} is up, but the last connection to it failed."
