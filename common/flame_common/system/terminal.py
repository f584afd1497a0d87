"""How both commands talk to a person: progress on stdout, a mistake as a line or two on stderr."""

import argparse
import ctypes
import io
import logging
import re
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NoReturn

from flame_common import __version__
from flame_common.errors import FlameError
from flame_common.system.memory import tune_memory

log = logging.getLogger("flame")
# Pass as `extra` for a line that the next one replaces on a terminal.
PASSING = {"passing": True}


def printable(text: str) -> str:
    """Names come from files and other parties, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def counted(number: float, noun: str) -> str:
    """Return "1 row" or "3 rows"."""
    count = round(number)
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def some(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


class _Display(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(self.format(record))
        if record.levelno >= logging.WARNING:
            text = f"Warning: {text}"
        # Redirected on Windows, the output has a code page with no ε, nor many a column's name.
        encoding = sys.stdout.encoding or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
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


def _prepare_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for what is printed, such as --help
    if sys.platform == "win32":  # whose console shows escape sequences as text unless told
        kernel, mode = ctypes.windll.kernel32, ctypes.c_ulong()
        console = kernel.GetStdHandle(-11)  # STD_OUTPUT_HANDLE
        if kernel.GetConsoleMode(console, ctypes.byref(mode)):
            kernel.SetConsoleMode(console, mode.value | 4)  # ENABLE_VIRTUAL_TERMINAL_PROCESSING


Action = Callable[[argparse.Namespace], int | None]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A database's URL in the wrong place must not be echoed, since it may hold a password."""
        super().error(re.sub(r"\S*://.*", "…", message))


class CommandLine:
    def __init__(self, program: str, description: str) -> None:
        self.parser: argparse.ArgumentParser = _Parser(
            program,
            description=description,
            epilog="FLAME is research software, not a medical device.",
        )
        self.parser.add_argument("--version", action="version", version=f"FLAME {__version__}")

    @cached_property
    def _commands(self) -> "argparse._SubParsersAction[argparse.ArgumentParser]":
        return self.parser.add_subparsers(metavar="COMMAND", required=True)

    def command(self, name: str, action: Action, summary: str) -> argparse.ArgumentParser:
        subparser = self._commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        return subparser

    def run(self, argv: Sequence[str] | None) -> int:
        """Run the chosen `action`, and return the exit status."""
        _prepare_output()
        arguments = self.parser.parse_args(argv)
        # A service manager's stop then unwinds like Ctrl-C, and cleans up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        tune_memory()
        try:
            with showing():
                return arguments.action(arguments) or 0
        except (FlameError, OSError) as error:
            print(f"Error: {printable(str(error))}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("\nStopped.", file=sys.stderr)
            return 130
