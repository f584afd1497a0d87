"""What a test's server or client process runs: the real command, and perhaps a tripwire."""

import importlib
import logging
import os
import re
import signal
import sys
from dataclasses import dataclass
from functools import wraps

from flwr.app import Message

from flame_client.app import app
from flame_common.system.terminal import log
from flame_common.transport.wire import pack
from flame_server.federation.link.grid import LinkGrid
from flame_server.storage.folder import RunFolder

COMMANDS = {"flame": "flame_server.cli", "flame-client": "flame_client.cli"}


@dataclass
class Tripwire:
    """The process signals itself `steps` events after the first one that matches `after`.

    Events are lines of output, "ended PHASE ROUND", "sending", "receiving", and "writing FILE"
    or "renaming FILE" in the run folder. Watching from outside would miss the short phases.
    """

    after: str
    steps: int = 0
    signal: int = signal.SIGKILL
    _left: int | None = None

    def note(self, event):
        if self._left is None and re.search(self.after, event):
            self._left = self.steps + 1
        if self._left:
            self._left -= 1
            if not self._left:
                os.kill(os.getpid(), self.signal)
        return True

    def lay(self):
        log.addFilter(lambda record: self.note(logging.Formatter().format(record)))
        self._before(RunFolder, "end_round", lambda phase, number, *_: f"ended {phase} {number}")
        self._before(LinkGrid, "push_messages", lambda *_: "sending")
        self._before(LinkGrid, "receive", lambda *_: "receiving")
        sys.addaudithook(self._on_audit)

    def _before(self, owner, name, describe):
        method = getattr(owner, name)

        @wraps(method)
        def noting(instance, *arguments, **options):
            self.note(describe(*arguments))
            return method(instance, *arguments, **options)

        setattr(owner, name, noting)

    def _on_audit(self, event, arguments):
        if event in ("os.rename", "open") and "status.json" in str(arguments[0]):
            return  # the heartbeat follows the clock, and would move each kill to another point
        if event == "os.rename":
            self.note(f"renaming {arguments[1]}")
        elif event == "open" and arguments[1] in ("w", "a"):
            self.note(f"writing {arguments[0]}")


def answer_training_with(payload_size, message, context):
    """Stands in for the app at a faulty site."""
    if message.metadata.message_type != "train":
        return app(message, context)
    return Message(pack(bytes(payload_size)), reply_to=message)


def main(program, arguments, folder, output, tripwire, patches):
    os.chdir(folder)
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    for target, value in patches.items():
        module, _, name = target.rpartition(".")
        setattr(importlib.import_module(module), name, value)
    if tripwire:
        tripwire.lay()
    sys.exit(importlib.import_module(COMMANDS[program]).main(arguments))
