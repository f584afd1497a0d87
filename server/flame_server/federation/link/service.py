"""The gRPC service behind the grid: mutual TLS, the roster, and a stream for each hospital."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import grpc
from cryptography import x509

from flame_common import __version__
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, key_pem, name_of, pem
from flame_common.study import MAX_SITES
from flame_common.system.terminal import log
from flame_common.transport.link import CHECK, JOIN, SERVICE, VERSION, channel_options
from flame_server.federation.link.grid import Goodbye, LinkGrid, Outbox
from flame_server.federation.roster import RosterFile


class _Service:
    def __init__(self, kit: Kit, grid: LinkGrid, welcome: bytes) -> None:
        self._roster = RosterFile(kit.folder)
        self._grid = grid
        self._welcome = welcome

    def _objection(self, certificate: x509.Certificate) -> str | None:
        if datetime.now(UTC) > certificate.not_valid_after_utc:
            return f"The certificate of {name_of(certificate)} has expired. The admin can renew it."
        return self._roster.current().objection(certificate)

    def _admit(self, context: grpc.ServicerContext) -> x509.Certificate:
        (presented,) = context.auth_context()["x509_pem_cert"]
        certificate = x509.load_pem_x509_certificate(bytes(presented))
        objection = self._objection(certificate)
        version = str(dict(context.invocation_metadata()).get("version", "unknown"))[:40]
        # On connecting, so that it can be put right while the other sites are still gathering.
        if not objection and version != __version__:
            objection = (
                f"{name_of(certificate)} runs FLAME {version} and the server {__version__}. "
                "The site must install the server's version."
            )
        if objection:
            log.warning("Refused a connection. %s", objection)
            self._grid.statuses.note(name_of(certificate), f"was not let in. {objection}")
            context.abort(grpc.StatusCode.PERMISSION_DENIED, objection)
        context.send_initial_metadata(VERSION)  # tells the site that it is in
        return certificate

    def check(self, _: bytes, context: grpc.ServicerContext) -> bytes:
        self._admit(context)
        return self._welcome

    def join(self, replies: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        certificate = self._admit(context)
        name = name_of(certificate)
        outbox = self._grid.connect(name, lambda: self._objection(certificate))
        threading.Thread(target=self._listen, args=(name, replies, outbox), daemon=True).start()
        while not isinstance(item := outbox.get(), Goodbye):
            yield item
        if item.reason:
            code = grpc.StatusCode.ABORTED if item.come_back else grpc.StatusCode.PERMISSION_DENIED
            context.abort(code, item.reason)

    def _listen(self, name: str, replies: Iterator[bytes], outbox: Outbox) -> None:
        try:
            with suppress(grpc.RpcError):
                for reply in replies:
                    self._grid.receive(name, reply)
        finally:
            self._grid.disconnect(name, outbox)


@contextmanager
def open_link(
    kit: Kit, address: str, *, patient: bool, welcome: bytes = b""
) -> Iterator[tuple[LinkGrid, int]]:
    """Listen for hospitals, and on leaving tell them how the study ended. Yields grid and port."""
    grid = LinkGrid(patient=patient)
    service = _Service(kit, grid, welcome)
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        JOIN: grpc.stream_stream_rpc_method_handler(service.join),
        CHECK: grpc.unary_unary_rpc_method_handler(service.check),
    }
    server = grpc.server(
        ThreadPoolExecutor(2 * MAX_SITES),
        [grpc.method_handlers_generic_handler(SERVICE, methods)],
        # Two coordinators that shared a port would each get some of the hospitals.
        options=[*channel_options(), ("grpc.so_reuseport", 0)],
    )
    credentials = grpc.ssl_server_credentials(
        [(key_pem(kit.key), pem(kit.certificate))], pem(kit.authority), require_client_auth=True
    )
    try:
        port = server.add_secure_port(address, credentials)
    except RuntimeError:
        raise FlameError(
            f"Cannot listen on {address}. Another program may hold the port; see also --listen."
        ) from None
    server.start()
    goodbye = Goodbye("The coordinator stopped before the study ended.", come_back=True)
    try:
        yield grid, port
        goodbye = Goodbye()
    finally:
        grid.close(goodbye)
        server.stop(grace=2).wait()
