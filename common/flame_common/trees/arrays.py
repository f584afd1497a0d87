"""Array idioms that keep the trees' loops on the fast paths of NumPy and SciPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Float = TypeVar("Float", np.float32, np.float64)


@contextmanager
def unbuffered() -> Iterator[None]:
    """With room for several rows NumPy first copies them, which takes longer than comparing."""
    with np.errstate():  # which puts the buffer's size back
        np.setbufsize(256)
        yield


def places(sizes: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Of each item in lists that are laid end to end: its list, and its place there."""
    owner = np.arange(len(sizes)).repeat(sizes)
    return owner, np.arange(len(owner)) - (sizes.cumsum() - sizes)[owner]


def padded(values: NDArray[Float]) -> NDArray[Float]:
    """With zeros up to a multiple of four on the last axis, which one instruction moves or adds."""
    width = values.shape[-1]
    wide = np.zeros((*values.shape[:-1], width + -width % 4), values.dtype)
    wide[..., :width] = values
    return wide
