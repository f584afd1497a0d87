"""Worker processes that take their orders on standard input, on any operating system."""

import os
import subprocess
import sys
from typing import Any, TextIO

# For Popen: Ctrl-C then reaches the command alone, which ends its workers in order.
OWN_GROUP: dict[str, Any]
if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP = {"start_new_session": True}


def take_standard_input() -> TextIO:
    """Return standard input, and leave the null device in its place for children to inherit.

    On Windows, a process cannot start, nor some libraries load, while a read is waiting on the
    pipe that is their standard input (python/cpython#78961).
    """
    private = os.dup(0)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    return os.fdopen(private, encoding="utf-8")
