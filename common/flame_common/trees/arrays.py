"""Keeping the trees' inner loops on the fast paths of NumPy and SciPy."""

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


def padded(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """With zeros up to a multiple of four on the last axis, which one instruction moves or adds."""
    width = values.shape[-1]
    wide = np.zeros((*values.shape[:-1], width + -width % 4), np.float32)
    wide[..., :width] = values
    return wide
