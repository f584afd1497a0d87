"""Randomness that protects patients, and that therefore nobody outside the site can predict."""

import numpy as np
from numpy.typing import NDArray

from flame_common.masking.keys import derive, stream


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
