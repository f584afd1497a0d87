"""How both commands talk to a person: progress on stdout, a mistake as a line or two on stderr."""

import logging
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flame_common.errors import FlameError

log = logging.getLogger("flame")
# Pass as `extra` for a line that the next one replaces on a terminal.
PASSING = {"passing": True}


def printable(text: str) -> str:
    """Names come from files and other parties, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


class _Display(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(self.format(record))
        if record.levelno >= logging.WARNING:
            text = f"Warning: {text}"
        if not sys.stdout.isatty():
            print(text, flush=True)
        elif hasattr(record, "passing"):
            print(f"\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="\r", flush=True)
        else:
            print(f"\x1b[K{text}", flush=True)


@contextmanager
def showing(level: int = logging.INFO) -> Iterator[None]:
    display, before = _Display(), (log.level, log.propagate)
    log.addHandler(display)
    log.setLevel(level)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(display)
        log.setLevel(before[0])
        log.propagate = before[1]


def run_command(command: Callable[[], int | None]) -> int:
    # A service manager's stop then unwinds like Ctrl-C, and cleans up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with showing():
            return command() or 0
    except FlameError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        return 130
    return 1
