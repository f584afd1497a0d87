"""Patches for a real server's process, so that it keeps every reply that it receives."""

from pathlib import Path

from flame_common.transport.wire import payload_of

RECEIVED = "received.bin"  # in the process's working folder


def _record(content):
    with Path(RECEIVED).open("ab") as file:
        file.write(payload_of(content))
    return payload_of(content)


RECORDING = {
    f"flame_server.federation.{name}.payload_of": _record for name in ("dispatch", "attendance")
}
