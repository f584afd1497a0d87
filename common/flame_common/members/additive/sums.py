"""A fit as a generator, which yields each request and is sent its total."""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flame_common.computations.additive import AdditiveSum
from flame_common.numerics.curves import Floats

T = TypeVar("T")
Steps = Generator[AdditiveSum, Floats, T]
_UNINFORMATIVE = 1e9


class Reading(NamedTuple):
    total: Floats
    noise: float  # the standard deviation in each of its numbers


class Budget:
    """`noise` is that of one release which spends it all; a total's is `spread` times as much."""

    def __init__(self, noise: float, spread: float) -> None:
        self._noise, self._spread, self._round = noise, spread, 0

    def in_total(self, share: float) -> float:
        return float(self._noise * self._spread / share**0.5)

    def ask(self, kind: type[AdditiveSum], share: float, **fields: Any) -> Steps[Reading]:
        """A total of NaN stands for a sum that was skipped."""
        self._round += 1
        total = yield kind(round=self._round, noise=self._noise / share**0.5, **fields)
        if np.isnan(total).any():
            return Reading(np.zeros_like(total), _UNINFORMATIVE)
        return Reading(total, self.in_total(share))


def rising_shares(share: float, steps: int) -> Floats:
    """Later steps are nearer the optimum, where a wrong Hessian matters less, so they get more."""
    ramp = np.arange(1, steps + 1)
    return np.asarray(share * ramp / ramp.sum())
