"""Allocator settings for FLAME's own processes."""

import ctypes
import platform

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


def keep_freed_memory() -> None:
    """Stop glibc from handing each message's megabytes back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TOP_PAD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 16 << 20)
