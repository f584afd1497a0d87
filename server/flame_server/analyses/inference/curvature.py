"""An information matrix from noisy sums.

Sites are asked for it in a basis in which it is expected to be the identity. A patient's squared
length there is their leverage. Sites hold that within a limit, and the noise is sized to the limit,
so it is the same share of the curvature for a rare flag as for a common number.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from flame_common.computations.linear import hessian_blocks
from flame_common.numerics.newton import Floats

_LEAST_LEVERAGE = 2.5  # as a multiple of the mean
# Of the noise's eigenvalues, beside a curvature of 1. They lie within twice their spread.
_USUAL_SPREAD, _MOST_SPREAD, _LEAST_SPREAD = 0.14, 0.7, 1e-3
# Each sum wears down the noise that hides a patient, so there are few.
_MOST_SUMS = 5
_CLEAR = 3  # spreads of the noise
_DRAWS = 32


@dataclass(frozen=True)
class Curvature:
    measured: Floats
    positive: Floats  # with the known part, and raised where noise could hide the rest
    draws: Floats  # of noise such as that in `measured`
    is_clear: bool  # whether it stands out from the noise in every direction

    def residuals(self, least: float) -> tuple[Floats, Floats]:
        """A row for each term: the combination that is left of it beside the earlier terms, leaving
        out those with less than the `least` left. Then what noise in each adds to its size."""
        size = len(self.measured)
        residuals, surplus, earlier = np.eye(size), np.zeros(size), list[int]()
        for at, own in enumerate(residuals):
            inverse = np.linalg.inv(self.measured[np.ix_(earlier, earlier)])
            own[earlier] = -inverse @ self.measured[earlier, at]
            pulls = self.draws[:, earlier] @ own
            surplus[at] = (pulls @ inverse * pulls).sum(axis=1).mean()
            if own @ self.measured @ own > least:
                earlier.append(at)
        return residuals, surplus

    def least_along(self, directions: Floats) -> Floats:
        """For each row, the least that the matrix could plausibly have along it."""
        found, noise = (
            (directions @ each * directions).sum(axis=-1) for each in (self.measured, self.draws)
        )
        return np.asarray(found - 4 * noise.std(axis=0))

    def surplus(self) -> Floats:
        """(draws, terms): by what share the information along a column of the inverse is too high.

        A coefficient's information is the least along any direction that moves it by 1. The true
        column is that direction, so noise in the column adds only its square.
        """
        inverse = np.linalg.inv(self.positive)
        pulls = self.draws @ inverse
        errors, variances = inverse @ pulls, inverse.diagonal()
        own = errors.diagonal(axis1=1, axis2=2) ** 2 / variances
        return np.asarray(((errors * pulls).sum(axis=1) - own) / variances)


@dataclass(frozen=True)
class Gauge:
    """Measures matrices over `size` terms, from totals with this noise on their diagonal."""

    size: int
    patients: float
    noise: float

    @property
    def leverage(self) -> float:
        """The limit. A higher one shortens fewer patients' rows, but needs more noise."""
        affordable = _USUAL_SPREAD / max(self._unit_spread, _USUAL_SPREAD)
        return min(max(affordable, _LEAST_LEVERAGE * self.size / self.patients), 1)

    @property
    def is_swamped(self) -> bool:
        return self._spread > _MOST_SPREAD

    @property
    def _unit_spread(self) -> float:
        return float(self.noise * np.sqrt(self.size / 2))

    @property
    def _spread(self) -> float:
        return max(self.leverage * self._unit_spread, _LEAST_SPREAD)

    def measurements(
        self, ask: Callable[[Floats], Floats], guess: Floats, known: Floats
    ) -> Iterator[Curvature]:
        """Ever better ones, each for one more sum. `ask` gives the upper triangle in a basis, and
        `known` is a diagonal that is added to the matrix."""
        rng, expected = np.random.default_rng(0), guess + np.diag(known)
        pooled: _Noisy | None = None
        for _ in range(_MOST_SUMS):
            # The same basis would get the same noise again, so each is turned.
            turn = np.linalg.qr(rng.normal(size=expected.shape))[0]
            root = np.linalg.cholesky(expected * self.leverage) @ turn
            sent = hessian_blocks(ask(np.linalg.inv(root).T)[None], self.size)
            noise = rng.normal(size=(_DRAWS, *expected.shape)) * self.noise / 2
            matrices = root @ np.concatenate([sent, noise + noise.mT]) @ root.T
            latest = _Noisy(matrices, expected * self._spread)
            pooled = pooled.with_another(latest) if pooled else latest

            found = pooled.matrices[0] + np.diag(known)
            values, vectors = eigh(found, pooled.spread)
            back = pooled.spread @ vectors
            positive = back * np.maximum(values, 1) @ back.T
            yield Curvature(pooled.matrices[0], positive, pooled.matrices[1:], values[0] > _CLEAR)
            # Erring high, since a direction that is magnified too far has its rows shortened.
            expected = positive + pooled.spread


class _Noisy(NamedTuple):
    matrices: Floats  # a measurement, and then draws of its noise
    spread: Floats  # of that noise's eigenvalues, in each direction

    def with_another(self, other: "_Noisy") -> "_Noisy":
        """Weighted by precision, in the basis where both noises' entries are independent."""
        ratios, vectors = eigh(self.spread, other.spread)
        back, variances = other.spread @ vectors, np.outer(ratios, ratios)
        change = vectors.T @ (other.matrices - self.matrices) @ vectors
        matrices = self.matrices + back @ (change * variances / (1 + variances)) @ back.T
        return _Noisy(matrices, back * (ratios / np.hypot(1, ratios)) @ back.T)
