"""Why a connection failed, in the operator's words. gRPC itself only says "unavailable"."""

import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime

from cryptography import x509

from flame_client.link.proxy import NoTunnelError, proxy_for
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, certificate_fault

_SECONDS = 5


def diagnose(kit: Kit) -> str:
    """Describe a fault that waiting may cure, or raise for one that it cannot."""
    Kit.open(kit.folder, "site")  # the site's own certificate may have expired since it started
    host, address = kit.settings.host, kit.settings.address
    proxy = proxy_for(kit.settings)
    # Nothing is sent on this connection: it only fetches the certificate, to check it below.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    try:
        with (
            proxy.tunnel(kit.settings, _SECONDS)
            if proxy
            else socket.create_connection((host, kit.settings.port), _SECONDS) as plain,
            tls.wrap_socket(plain, server_hostname=host) as secure,
        ):
            certificate = x509.load_der_x509_certificate(secure.getpeercert(True) or b"")
    except NoTunnelError as error:
        return str(error)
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
        if proxy and certificate.issuer != kit.authority.subject:
            raise FlameError(
                f"The {proxy} seems to inspect TLS: the certificate that it shows for {address} "
                f"is issued by '{certificate.issuer.rfc4514_string()[:100]}'. Ask the network team "
                "to exempt that address, and the admin whether this kit is the current one."
            )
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
