"""Array idioms that keep the trees' loops on the fast paths of NumPy and SciPy."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray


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


def padded(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """With zeros up to a multiple of four on the last axis, which one instruction moves or adds."""
    width = values.shape[-1]
    wide = np.zeros((*values.shape[:-1], width + -width % 4), np.float32)
    wide[..., :width] = values
    return wide
