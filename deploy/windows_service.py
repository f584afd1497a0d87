"""Run flame-client as a Windows service: python windows_service.py LOG run --stay --kit ...

Windows starts this file, not a person. docs/reference/packaging.md has the set-up.
"""

import ctypes
import os
import sys
import threading
import time
from ctypes import wintypes
from pathlib import Path

# From winsvc.h.
OWN_PROCESS = 0x10
STOPPED, STOP_PENDING, RUNNING = 1, 3, 4
CONTROL_STOP, CONTROL_SHUTDOWN = 1, 5
ACCEPT_STOP, ACCEPT_SHUTDOWN = 1, 4

ServiceMain = ctypes.WINFUNCTYPE(None, wintypes.DWORD, wintypes.LPVOID)
Handler = ctypes.WINFUNCTYPE(None, wintypes.DWORD)
manager = ctypes.WinDLL("advapi32")
manager.RegisterServiceCtrlHandlerW.restype = wintypes.HANDLE
manager.SetServiceStatus.argtypes = (wintypes.HANDLE, wintypes.LPVOID)


class TableEntry(ctypes.Structure):
    _fields_ = (("name", wintypes.LPCWSTR), ("main", ServiceMain))


class Service:
    def __init__(self) -> None:
        self.handle = None
        self.is_running, self.must_stop = threading.Event(), threading.Event()
        self.handler = Handler(self.control)  # Windows keeps no reference to it

    def dispatch(self) -> None:
        """Answer the service manager until it stops the service, and then end the process."""
        table = (TableEntry * 2)(TableEntry("", ServiceMain(self.start)))
        was_started = manager.StartServiceCtrlDispatcherW(table)
        print("Stopped." if was_started else __doc__, file=sys.stderr, flush=True)
        os._exit(0 if was_started else 2)  # a site's state survives an end at any moment

    def start(self, *_: object) -> None:
        self.handle = manager.RegisterServiceCtrlHandlerW("", self.handler)
        self.report(RUNNING, ACCEPT_STOP | ACCEPT_SHUTDOWN)
        self.is_running.set()
        self.must_stop.wait()
        time.sleep(0.5)  # for the request to be acknowledged, or `sc stop` reports a failure
        self.report(STOPPED)

    def control(self, code: int) -> None:
        if code in (CONTROL_STOP, CONTROL_SHUTDOWN):
            self.report(STOP_PENDING)
            self.must_stop.set()

    def report(self, state: int, accepted: int = 0) -> None:
        manager.SetServiceStatus(self.handle, (wintypes.DWORD * 7)(OWN_PROCESS, state, accepted))


def main() -> int:
    service = Service()
    threading.Thread(target=service.dispatch, daemon=True).start()
    service.is_running.wait()
    log, *arguments = sys.argv[1:]
    sys.stdout = sys.stderr = Path(log).open("a", buffering=1, encoding="utf-8")  # noqa: SIM115
    # Only now: Windows gives a service 30 seconds to report, and torch can take longer to load.
    from flame_client.cli import main as client

    # An exit that was not reported counts as a failure, after which Windows starts it again.
    return client(arguments)


if __name__ == "__main__":
    sys.exit(main())
