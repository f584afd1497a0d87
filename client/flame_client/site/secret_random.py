"""Randomness that protects patients, and that therefore nobody outside the site can predict."""

from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from flame_common.protocol.masking.keys import derive, stream

_QUICK_BITS = 16


@cache
def normal_quantiles() -> NDArray[np.float32]:
    shares = (np.arange(1 << _QUICK_BITS) + 0.5) / (1 << _QUICK_BITS)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())), np.float32)


class SecretRandom:
    """Draws from AES-CTR. The same key and purpose give the same draw, so none can be averaged."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def uniform(self, purpose: str, count: int) -> NDArray[np.float64]:
        """Strictly between 0 and 1."""
        bits = np.frombuffer(stream(derive(self._key, purpose), 8 * count), "<u8")
        return np.asarray(((bits >> 12) + 0.5) * 2.0**-52)

    def normal(self, purpose: str, count: int) -> NDArray[np.float64]:
        """Box–Muller. The sum is then rounded to a fixed-point grid far coarser than these floats,
        which hides the gaps between them that Mironov (2012) reads."""
        radius, angle = self.uniform(purpose, 2 * ((count + 1) // 2)).reshape(2, -1)
        radius, angle = np.sqrt(-2 * np.log(radius)), 2 * np.pi * angle
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]

    def quick_normal(self, purpose: str, count: int) -> NDArray[np.float32]:
        """From a table that ends at 4.3 standard deviations: 20 times faster, but unfit for ε."""
        bits = np.frombuffer(stream(derive(self._key, purpose), 2 * count), "<u2")
        return normal_quantiles().take(bits)
