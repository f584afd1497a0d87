"""Life tables over wide intervals: the Aalen-Johansen estimate, which is Kaplan-Meier's if no event
competes, and the weights that make up for censoring.

Counts are [class, interval], with the censored first and the event second. The last interval is
open. An interval's `overlap` is the share of its failures for which a censored row was at risk.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flame_common.data.outcomes.base import Observed
from flame_common.numerics.metrics import Floats
from flame_common.scoring.uncertainty import Estimate, wilson_interval

_NUDGE = 1e-4


def intervals_of(observed: Observed, cuts: Floats) -> NDArray[np.intp]:
    of_failed, of_censored = (cuts.searchsorted(observed.values, s) for s in ("left", "right"))
    return np.where(observed.labels > 0, of_failed, of_censored)


def spaced(
    candidates: Iterable[int], cumulative: Floats, least: float, kept: Iterable[int] = ()
) -> list[int]:
    """`kept`, and each candidate in turn that has `least` rows between it and all of those."""
    kept = list(kept)
    for index in candidates:
        if np.abs(np.append(0, cumulative[kept]) - cumulative[index]).min() >= least:
            kept.append(index)
    return sorted(kept)


def own_pairs(observed: Observed, weights: Floats, cuts: Floats) -> dict[str, Floats]:
    """As `CountByRisk` declares them. They hold the order of times, and no time."""
    mixed, alike = np.zeros((3, len(cuts) + 1)), np.zeros((2, len(cuts) + 1))
    intervals = intervals_of(observed, cuts)
    for interval in np.unique(intervals):
        own = intervals == interval
        order = np.unique(observed.values[own], return_inverse=True)[1]
        of_failed = weights[own] * (observed.labels[own] > 0)
        failed, censored = (np.bincount(order, w) for w in (of_failed, weights[own] - of_failed))
        pairs = failed.sum() * censored.sum(), failed.cumsum() @ censored, failed @ censored
        mixed[:, interval] = np.array(pairs) / max(weights[own].sum(), 1)
        with_itself = np.array([failed.sum() ** 2, failed @ failed])
        alike[:, interval] = (with_itself - of_failed @ of_failed) / max(failed.sum(), 1)
    return {"mixed pairs": mixed, "failed pairs": alike}


def share_of_pairs(pairs: Floats, of: Floats, usual: float, noise: float) -> Floats:
    """Drawn to the `usual` share where the pairs are too few to show through the noise."""
    prior = 2 * noise**2 / np.maximum(of, noise + 1e-9) + 1e-9
    return np.asarray((pairs + usual * prior) / (np.maximum(of, noise) + prior))


@dataclass(frozen=True)
class LifeTable:
    counts: Floats  # with any further axes first
    overlap: Floats
    noise: float = 0  # in each count

    @cached_property
    def reaching(self) -> Floats:
        return np.asarray(np.flip(np.flip(self.counts.sum(axis=-2), -1).cumsum(axis=-1), -1))

    @cached_property
    def at_risk(self) -> Floats:
        at_risk = self.reaching - (1 - self.overlap) * self.counts[..., 0, :]
        least = np.maximum(self.counts[..., 1:, :].sum(axis=-2), 4 * self.noise + 1e-9)
        return np.asarray(np.maximum(at_risk, least))

    @cached_property
    def surviving(self) -> Floats:
        """The chance of reaching each interval with no event of any kind."""
        stays = (1 - self.counts[..., 1:, :].sum(axis=-2) / self.at_risk).cumprod(axis=-1)
        return np.concatenate([np.ones_like(stays[..., :1]), stays[..., :-1]], axis=-1)

    @cached_property
    def incidence(self) -> Floats:
        """By the end of each interval."""
        return np.asarray((self.surviving * self.counts[..., 1, :] / self.at_risk).cumsum(axis=-1))

    def estimates(self, rows_a_patient: float) -> list[Estimate]:
        """Wilson's interval at the size that gives the delta method's (Greenwood's) variance."""
        nudges = _NUDGE * np.eye(self.counts.size).reshape(-1, *self.counts.shape)
        nudged = LifeTable(self.counts + nudges, self.overlap, self.noise)
        squares = ((nudged.incidence - self.incidence) / _NUDGE) ** 2
        variances = self.counts.clip(0).ravel() @ squares
        blurs = self.noise * np.sqrt(squares.sum(axis=0))
        # A share of 0 or 1 has no variance. Its size is that of the rows whose state is known.
        known = np.maximum(self.counts.sum() - self.counts[0].cumsum(), 1)
        found = []
        for share, variance, blur, fallback in zip(
            self.incidence.clip(0, 1).tolist(), variances, blurs, known, strict=True
        ):
            size = (
                share * (1 - share) / variance if variance > 1e-12 and 0 < share < 1 else fallback
            )
            size = min(size, max(self.counts.sum(), 1)) / rows_a_patient
            found.append(Estimate(share, list(wilson_interval(share * size, size, blur))))
        return found

    def weights(self, last: int) -> Floats:
        """The inverse chance that the state at the end of `last` is known, scaled to at most 1.

        It is for a row that fails in each interval up to there, or leaves in a later one.
        """
        weights = self.surviving / self.at_risk
        weights[last + 1 :] = self.surviving[last + 1] / max(self.reaching[last + 1], 1)
        weights = np.maximum(weights, 1e-12)
        return np.asarray(weights / weights.max())
