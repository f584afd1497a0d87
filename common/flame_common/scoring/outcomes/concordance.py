"""Harrell's C-index over all sites' patients, from wide cells of time and risk and one more sum.

As in `scoring.auc`, each row is paired with the cells' noisy counts, spread evenly within each
cell, once as the earlier of a pair and once as the later. Less the cells paired with themselves,
that errs only by a product of two small errors.

A patient with a competing event can never have the event, and so counts as outlasting everyone
(Wolbers et al., 2009).
"""

import numpy as np

from flame_common.computations.outcome_figures import ConcordantPairs
from flame_common.data.outcomes.base import Observed
from flame_common.numerics.metrics import Floats
from flame_common.protocol.sums import Totals
from flame_common.scoring.outcomes.figures import Sample
from flame_common.scoring.outcomes.follow_up import intervals_of, share_of_pairs
from flame_common.scoring.uncertainty import LEAST_SQUARES, Estimate, normal_interval


def _passed(places: Floats, n_cells: int) -> Floats:
    """[place, cell]: how much of each cell lies before each place."""
    return np.asarray((places[:, None] - np.arange(n_cells)).clip(0, 1))


def _middles(n_cells: int) -> Floats:
    return _passed(np.arange(0.5, n_cells, dtype=np.float64), n_cells)


class _Cells:
    """One model's shares of all rows, as [bin, interval], with an interval for "never"."""

    def __init__(self, shares: Floats) -> None:
        never = shares[:, 2:].sum(axis=(1, 2))
        self.events = np.pad(shares[:, 1], ((0, 0), (0, 1)))
        self.everyone = np.column_stack([shares[:, :2].sum(axis=1), never])
        bins, intervals = self.events.shape
        pairs = self.events @ (1 - _middles(intervals)) @ self.everyone.T
        self.pairs = max(float(pairs.sum()), 1e-12)
        self.c_index = float((pairs * _middles(bins)).sum()) / self.pairs


def pair_terms(
    shares: Floats, ranks: Floats, observed: Observed, cuts: Floats
) -> tuple[Floats, Floats]:
    """Each row's comparable pairs, and its concordant ones beyond the cells' own C-index.

    Both are as shares of all rows, and so within ±1.
    """
    cells, intervals, times = _Cells(shares), intervals_of(observed, cuts), observed.values
    n_bins, n_intervals = cells.events.shape
    within = np.interp(times, np.append(0, cuts), np.arange(len(cuts) + 1))
    places = np.where(
        intervals < len(cuts), within, len(cuts) + 1 - cuts[-1] / times.clip(cuts[-1])
    )
    passed = _passed(np.where(observed.labels > 1, n_intervals, places), n_intervals)
    later = (observed.labels == 1)[:, None] * ((1 - passed) @ cells.everyone.T)
    earlier, lower = passed @ cells.events.T, _passed(ranks * n_bins, n_bins)
    pairs = (later + earlier).sum(axis=1)
    excess = (later * lower + earlier * (1 - lower)).sum(axis=1) - cells.c_index * pairs
    return pairs.clip(0, 1), excess.clip(-1, 1)


def c_indices(
    request: ConcordantPairs, sums: Totals, counted: Totals, sample: Sample
) -> list[Estimate | None]:
    """`counted` are the totals of `CountByRisk`."""
    rows, noise = max(float(sums["rows"]), 1), sample.pooled_noise
    mixed, failed = counted["mixed pairs"], counted["failed pairs"]
    tied_mixed = share_of_pairs(mixed[2], mixed[0], 0, sample.cell_noise)
    tied_failed = share_of_pairs(failed[1], failed[0], 0, 2 * sample.cell_noise)
    found: list[Estimate | None] = []
    for model, shares in enumerate(request.arrays["shares"]):
        cells, censored, events = _Cells(shares), shares[:, 0], shares[:, 1]
        # The sums count a tie in time as half a pair. It is none if both had the event, a row with
        # itself included, and a whole pair if one was censored.
        by_interval = events.sum(axis=0)
        itself = by_interval / rows
        spurious = (itself + tied_failed * (by_interval**2 - itself).clip(0)).sum() / 2
        lacking = (events * tied_mixed) @ censored.T / 2
        pairs = sums["pairs"][model] / rows - cells.pairs - spurious + lacking.sum()
        # Where most times are tied, the pairs are a small difference of large, inexact sums.
        doubt = 3 * noise + 2 * spurious * (sample.fewest + rows**0.5)
        if pairs * rows <= doubt + 1e-9:
            found.append(None)
            continue
        excess = sums["excess"][model] / rows - spurious * (0.5 - cells.c_index)
        excess += (lacking * (_middles(len(shares)) - cells.c_index)).sum()
        value = float(np.clip(cells.c_index + excess / pairs, 0, 1))
        # Squares that the noise could hide are taken to be there.
        squares = max(sums["squares"][model] - sums["excess"][model] ** 2 / rows, noise)
        variance = (squares * sample.rows_a_patient + noise**2) / (pairs * rows) ** 2
        least = LEAST_SQUARES * (sample.rows_a_patient / max(sample.totals[1], 1)) ** 2
        found.append(Estimate(value, normal_interval(value, max(variance, least))))
    return found
