"""A number's distribution from a few noisy histograms, each with bins placed by those before."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.private import MAGNITUDES
from flame_common.data.schema import QUANTILE_LEVELS
from flame_common.protocol.sums import Totals

Floats = NDArray[np.float64]
_LEVELS = (np.arange(4096) + 0.5) / 4096
_EDGES = np.array([MAGNITUDES[0] / 4, *MAGNITUDES, MAGNITUDES[-1] * 4])
# In standard deviations of the noise: what a bin must pass to be believed, beside others or alone.
_BESIDE_OTHERS, _KNOWN_PLACE, _ANYWHERE = 1.5, 2.0, 2.5
_TAIL = 0.3


@dataclass
class Distribution:
    points: Floats  # in order, and each as likely as any other
    gaps: float | None = None

    @classmethod
    def within(cls, low: float, high: float) -> "Distribution":
        return cls(low + (high - low) * _LEVELS)

    @classmethod
    def surveyed(cls, counts: Totals, noise: float) -> "Distribution":
        """From one column's counts of a `Survey`. Values are even in the logarithm within a bin."""
        # Each stretch is its lowest value, its highest, and its patients.
        stretches = [
            (sign * low, sign * high, count)
            for sign, name in ((-1, "negative"), (1, "positive"))
            for low, high, count in _believed_run(counts[name], noise)
        ]
        zeros, ones = float(counts["zero"]), float(counts["one"])
        if not stretches and max(zeros, ones) > _KNOWN_PLACE * noise:  # a flag
            stretches = [(0, 0, max(zeros, noise / 2)), (1, 1, max(ones, noise / 2))]
        else:
            points = ((0, 0, zeros), (1, 1, ones))
            stretches += [point for point in points if point[2] > _KNOWN_PLACE * noise]
        if not stretches:
            return cls(np.geomspace(0.1, 1000, len(_LEVELS)))
        starts, ends, patients = np.array(stretches, np.float64).T
        below = np.cumsum([0, *patients]) / patients.sum()
        at = np.searchsorted(below, _LEVELS) - 1
        within = (_LEVELS - below[at]) / np.diff(below)[at]
        ratios = np.divide(ends, starts, out=np.ones_like(ends), where=starts != 0)
        missing = float(counts["missing"] + counts["text"])
        gaps = missing / (missing + patients.sum()) if missing > 2 * _KNOWN_PLACE * noise else None
        return cls(np.sort(starts[at] * ratios[at] ** within), gaps)

    @property
    def is_flag(self) -> bool:
        return bool(np.isin(self.points, (0, 1)).all())

    def edges(self, n_bins: int) -> Floats:
        return self.points[np.arange(1, n_bins) * len(self.points) // n_bins]

    def update(self, edges: Floats, counts: Floats, noise: float, patients: float) -> None:
        """Move each bin's share toward its noisy count, as far as the noise allows."""
        expected = np.bincount(np.searchsorted(edges, self.points), minlength=len(counts))
        sizes, counts = expected[expected > 0], counts[expected > 0]
        patients = max(patients * (1 - (self.gaps or 0)), counts.sum(), 1)
        surprise = counts / patients - sizes / sizes.sum()
        surprise -= surprise.mean()
        variance = (noise / patients) ** 2 * (len(sizes) - 1)
        trust = max(0.2, 1 - variance / max(surprise @ surprise, 1e-12))
        shares = _nearest_shares(sizes / sizes.sum() + trust * surprise)
        below = np.cumsum(np.repeat(shares / sizes, sizes))
        self.points = self.points[np.searchsorted(below / below[-1], _LEVELS)]

    def statistics(self) -> dict[str, Any]:
        """The fields of a `Number`."""
        return {
            "median": float(self.points[len(self.points) // 2]),
            "mean": float(self.points.mean()),
            "scale": float(self.points.std()) or 1.0,
            "quantiles": tuple(self.points[(QUANTILE_LEVELS * len(_LEVELS)).astype(int)].tolist()),
            "gaps": None if self.gaps is None else round(self.gaps, 2),
        }


def _believed_run(counts: Floats, noise: float) -> list[tuple[float, float, float]]:
    """The adjacent bins that stand out most from the noise, and a thin tail on either side."""
    excess = np.cumsum([0, *(counts - _BESIDE_OTHERS * noise)])
    gains = np.triu(excess - excess[:, None])
    first, end = np.unravel_index(gains.argmax(), gains.shape)
    if gains.max() < _ANYWHERE * noise:
        return []
    return [
        (
            _EDGES[at],
            _EDGES[at + 1],
            max(counts[at] / (1 if first <= at < end else 2), _TAIL * noise),
        )
        for at in range(max(first - 1, 0), min(end + 1, len(counts)))
    ]


def _nearest_shares(values: Floats) -> Floats:
    """The Euclidean projection on the simplex."""
    falling = np.sort(values)[::-1]
    shift = ((falling.cumsum() - 1) / np.arange(1, len(values) + 1)).max()
    return np.asarray(np.maximum(values - shift, 0))
