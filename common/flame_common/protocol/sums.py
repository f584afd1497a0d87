"""Fixed-point numbers that add exactly, so a total does not depend on the order of its terms.

Each summand is declared with its shape, what one patient can add to it, and a `FixedPoint`. A site
checks its values against its share of the range before encoding them, so a total can neither wrap
nor be clipped.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[Any]  # unsigned integers, modulo 2**bits
Totals = dict[str, NDArray[np.float64]]


class OutOfRangeError(ValueError):
    """A value is not finite, or too large for its declared range."""


@dataclass(frozen=True)
class FixedPoint:
    bits: int
    fraction_bits: int
    # The coordinator's count of rows bounds the total, so a site may use the whole range.
    is_bounded: bool = False

    def limit(self, sites: int) -> float:
        """The magnitude that each site must stay under. The margin absorbs rounding."""
        return (
            0.999 * 2.0 ** (self.bits - 1 - self.fraction_bits) / (1 if self.is_bounded else sites)
        )

    def holds(self, values: NDArray[Any], sites: int) -> bool:
        limit = self.limit(sites)
        return not values.size or bool(-limit < values.min() and values.max() < limit)

    def encode(self, values: NDArray[Any], sites: int) -> Words:
        if not self.holds(values, sites):
            raise OutOfRangeError(f"not finite, or beyond ±{self.limit(sites):.3g}")
        # Scaling by a power of two is exact, so float32 needs no widening.
        scaled = (values if values.dtype == np.float32 else values.astype(np.float64)) * self._unit
        np.rint(scaled, out=scaled)
        return scaled.astype(f"<i{self.bits // 8}").view(f"<u{self.bits // 8}")

    def decode(self, words: Words) -> NDArray[np.float64]:
        return np.asarray(words.view(f"<i{self.bits // 8}") / self._unit)

    @property
    def _unit(self) -> float:
        return float(2**self.fraction_bits)


UPDATE = FixedPoint(32, 24)  # a site's weighted share of a change in weights
REAL = FixedPoint(64, 24)  # counts, losses and gradients
GRADIENT = FixedPoint(32, 8)  # thousands of unit gradients under noise of at least 0.05
HISTOGRAM = FixedPoint(32, 10)  # sums of the trees' gradients, each within ±1
SMALL_HISTOGRAM = FixedPoint(16, 3, is_bounded=True)  # the same under noise, for few rows
WIDE_HISTOGRAM = FixedPoint(64, 10)  # and for so many rows that a site could pass its share


Shape = tuple[int, ...]
Bound = float | NDArray[Any]
_POOLED_NOISE = 1 / 8


@dataclass(frozen=True)
class Summand:
    """One array of an answer. Declare it with `exact`, `cells`, `pooled` or `measured`."""

    encoding: FixedPoint
    shape: Shape
    bound: Bound | None  # the most that one row adds to each number; None: see `Measured`
    noise: float  # in units of `privacy.cell_noise` times the bound
    by_patient: bool = False  # the bound holds for all of a patient's rows together

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.encoding.bits // 8


def exact(shape: Shape = ()) -> Summand:
    """Counts that a paper prints: patients, events, and the final confusion matrices."""
    return Summand(REAL, shape, 1, noise=0)


def cells(
    shape: Shape = (), bound: Bound = 1, *, by_patient: bool = False, encoding: FixedPoint = REAL
) -> Summand:
    """Numbers of which one, or the difference of two, can rest on a single patient."""
    return Summand(encoding, shape, bound, 1, by_patient)


def pooled(
    shape: Shape = (), bound: Bound = 1, *, by_patient: bool = False, encoding: FixedPoint = REAL
) -> Summand:
    """Numbers to which many patients add. Light noise stops them being solved for one patient."""
    return Summand(encoding, shape, bound, _POOLED_NOISE, by_patient)


def measured(shape: Shape = (), *, encoding: FixedPoint = REAL) -> Summand:
    """Results of local training, for which no useful bound can be proved."""
    return Summand(encoding, shape, None, 1, by_patient=True)


class Measured(NamedTuple):
    """A site's values for a `measured` summand, with its estimate of one patient's part in each."""

    values: Bound
    influence: Bound


def above_noise(counts: NDArray[Any], noise: float, deviations: float = 4) -> NDArray[np.float64]:
    """Noisy counts, with zero for those that could be empty cells."""
    return np.where(counts > deviations * noise, counts, 0.0)


class Layout:
    """The named summands of one reply, laid end to end in one byte string.

    Those of one encoding are one array of words, so many summands cost little more than one.
    """

    def __init__(self, summands: Mapping[str, Summand]) -> None:
        self.summands = summands
        self._sizes: dict[FixedPoint, dict[str, int]] = {}
        for name, summand in summands.items():
            self._sizes.setdefault(summand.encoding, {})[name] = math.prod(summand.shape)
        self._counts = {encoding: sum(own.values()) for encoding, own in self._sizes.items()}
        self.n_bytes = sum(n * encoding.bits // 8 for encoding, n in self._counts.items())

    def encode(self, values: Mapping[str, Any], sites: int) -> list[Words]:
        encoded = []
        for encoding, sizes in self._sizes.items():
            flat = {name: np.asarray(values[name]).reshape(size) for name, size in sizes.items()}
            try:
                encoded.append(encoding.encode(np.concatenate([*flat.values()]), sites))
            except OutOfRangeError as error:
                name = next(name for name in flat if not encoding.holds(flat[name], sites))
                raise OutOfRangeError(f"'{name}' is {error}") from None
        return encoded

    def decode(self, encoded: list[Words]) -> Totals:
        totals = {}
        for (encoding, sizes), words in zip(self._sizes.items(), encoded, strict=True):
            rest = encoding.decode(words)
            for name, size in sizes.items():
                totals[name], rest = rest[:size].reshape(self.summands[name].shape), rest[size:]
        return {name: totals[name] for name in self.summands}

    def to_bytes(self, encoded: list[Words], then: bytes = b"") -> bytes:
        return b"".join([*(words.data for words in encoded), then])

    def from_bytes(self, data: bytes) -> list[Words]:
        """Anything after the last summand is ignored."""
        encoded, start = [], 0
        for encoding, count in self._counts.items():
            encoded.append(np.frombuffer(data, f"<u{encoding.bits // 8}", count, start))
            start += encoded[-1].nbytes
        return encoded

    def zeros(self) -> list[Words]:
        return [words.copy() for words in self.from_bytes(bytes(self.n_bytes))]

    def add(self, total: list[Words], data: bytes, *, subtract: bool = False) -> None:
        for running, words in zip(total, self.from_bytes(data), strict=True):
            (np.subtract if subtract else np.add)(running, words, out=running)
