"""Allocator and garbage collector settings for FLAME's own processes."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


def tune_memory() -> None:
    # torch and pandas make a million lasting objects, which the collector would walk again and
    # again as they load, and once more at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Stop glibc from handing each message's megabytes back, only to fault them in again.
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TOP_PAD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 16 << 20)


@contextmanager
def importing() -> Iterator[None]:
    """For a command's large imports: what they make lasts, so the collector need never walk it.

    That also keeps its pages shared with any process that is forked later.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
