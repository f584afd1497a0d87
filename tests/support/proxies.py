"""Web proxies on loopback: a scripted one, and the real Squid."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from flame_client.link.proxy import EXEMPTION_VARIABLES, PROXY_VARIABLES
from flame_common.protocol import kit
from flame_server.federation.authority import AUTHORITY_KEY
from support.commands import wait_for
from support.federation import free_port

# Loopback is never dialled through a proxy. Only the proxies here know this name for it.
HOST = "flame.test"
USER, PASSWORD = "ward", "s3cr@t:/#word"
SQUID = shutil.which("squid", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
VARIABLES = (*PROXY_VARIABLES, *EXEMPTION_VARIABLES)
_SQUID_SETTINGS = """
http_port 127.0.0.1:{port}
udp_incoming_address 127.0.0.1
visible_hostname localhost
hosts_file {folder}/hosts
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
acl SSL_ports port {allowed_port}
acl study dstdomain -n {host}
acl staff proxy_auth REQUIRED
http_access deny CONNECT !SSL_ports
http_access deny !study
http_access allow staff
http_access deny all
access_log stdio:{folder}/access.log
cache_log {folder}/cache.log
pid_filename none
pinger_enable off
cache_mem 0
"""


def dial_by_name(kits, site):
    """Certify the server as HOST too, and have one site's kit dial that name."""
    server = kit.Kit.open(kits / "server", "server")
    old = server.certificate
    builder = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        old.public_key(),
        x509.random_serial_number(),
        old.not_valid_before_utc,
        old.not_valid_after_utc,
    )
    for extension in old.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectAlternativeName):
            value = x509.SubjectAlternativeName([x509.DNSName(HOST), *value])
        builder = builder.add_extension(value, extension.critical)
    certificate = builder.sign(kit.read_key(kits / AUTHORITY_KEY), hashes.SHA256())
    (server.folder / kit.CERTIFICATE).write_bytes(kit.pem(certificate))
    settings = kits / site / kit.SETTINGS
    settings.write_text(settings.read_text().replace("127.0.0.1", HOST))


@contextmanager
def squid(allowed_port):
    """Squid's default rule on ports, and a password. Yields its address and its access log."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        folder.chmod(0o777)  # started by root, Squid becomes another user
        hashed = subprocess.check_output(["openssl", "passwd", "-apr1", PASSWORD], text=True)
        (folder / "passwords").write_text(f"{USER}:{hashed}")
        (folder / "hosts").write_text(f"127.0.0.1 {HOST}\n")
        (folder / "squid.conf").write_text(
            _SQUID_SETTINGS.format(folder=folder, port=port, allowed_port=allowed_port, host=HOST)
        )
        log = folder / "cache.log"
        process = subprocess.Popen([SQUID, "-N", "-n", f"flame{port}", "-f", folder / "squid.conf"])
        try:
            wait_for(lambda: log.exists() and "Accepting HTTP" in log.read_text())
            yield f"127.0.0.1:{port}", folder / "access.log"
        finally:
            process.send_signal(signal.SIGINT)  # with which it does not wait for its clients
            process.wait()


class ScriptedProxy:
    """Gives every request one `answer`, and then leads to the port `onward`, if there is one."""

    def __init__(self, answer, onward=None):
        self._answer, self._onward, self.requests = answer, onward, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        while True:
            _spawn(self._serve, self._listener.accept()[0])

    def _serve(self, near):
        with near:
            self.requests.append(near.recv(1 << 16).decode())
            near.sendall(self._answer.encode())
            if not self._onward:
                near.recv(1)
                return
            with socket.create_connection(("127.0.0.1", self._onward)) as far:
                _spawn(_carry, far, near)
                _carry(near, far)


def _carry(source, sink):
    while data := source.recv(1 << 16):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)


def _spawn(work, *arguments):
    def until_closed():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=until_closed, daemon=True).start()
