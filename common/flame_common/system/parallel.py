"""Spreading work that NumPy or torch does over the cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # beyond that they mostly wait for the interpreter
_NAME = "flame-work"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`. The results do not depend on the number of cores."""
    threads = min(len(items), cores(), _MOST_THREADS)
    if threads <= 1 or threading.current_thread().name.startswith(_NAME):
        yield from map(work, items)
        return
    # BLAS's own threads would spin on the cores that ours need.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads, _NAME) as pool:
        yield from pool.map(work, items)
