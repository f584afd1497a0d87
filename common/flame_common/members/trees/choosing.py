"""Choosing each open node's split from its summed histograms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.arrays import places
from flame_common.trees.cells import Cells
from flame_common.trees.splits import level_of

Floats = NDArray[np.float32]
_ALL_VALUES = np.finfo(np.float32).max  # the threshold of a split between values and gaps


@dataclass(frozen=True)
class Choices:
    """The best split of each open node."""

    node: NDArray[np.int32]
    input: NDArray[np.int32]
    threshold: Floats
    gap_right: NDArray[np.bool_]
    gain: Floats  # twice the fall in the loss that a full Newton step promises
    gradients: Floats  # (nodes, 2, outputs), for the left and right sides
    hessians: Floats


def choose(cells: Cells, histograms: Floats, l2: float) -> Choices:
    """`histograms` is (gradients then hessians, cells). A group is one node's cells of one draw."""
    levels = level_of(cells.nodes)
    first_draw, end_draw = (np.searchsorted(cells.level, levels + end) for end in (0, 1))
    node, place = places(end_draw - first_draw)
    draw, first_group = first_draw[node] + place, np.flatnonzero(place == 0)
    n_bins, n_cuts, gap_bin = cells.n_bins[draw], cells.n_cuts[draw], cells.gap_bin[draw]
    starts, (group, last) = n_bins.cumsum() - n_bins, places(n_bins)

    # Every draw adds up to the node's total but for its noise. Their mean is the better total,
    # and sharing out each draw's excess halves the noise in its sides.
    sums = histograms.astype(np.float64)
    totals, trust = np.add.reduceat(sums, starts, axis=1), 1 / n_bins
    mean = np.add.reduceat(totals * trust, first_group, axis=1) / np.bincount(node, trust)
    excess = (totals - mean.take(node, axis=1)) * trust
    sums -= excess.take(group, axis=1)
    gaps = sums.take(starts + gap_bin, axis=1).astype(np.float32)
    sums[:, starts[1:]] -= mean.take(node[:-1], axis=1)  # so one running sum restarts in each

    # A candidate sends the bins up to `last` left. Gaps with a bin of their own may join them.
    left, total = sums.cumsum(axis=1).astype(np.float32), mean.astype(np.float32)
    whole = total.repeat(np.diff(cells.node_starts), axis=1)
    merits = _merit(left, l2) + _merit(whole - left, l2)
    merits[starts + n_bins - 1] = -np.inf
    mirrored = np.flatnonzero(last < (n_cuts * (gap_bin > n_cuts))[group])
    with_gaps = left.take(mirrored, axis=1) + gaps.take(group[mirrored], axis=1)
    theirs = _merit(with_gaps, l2) + _merit(whole.take(mirrored, axis=1) - with_gaps, l2)
    gaps_join = np.zeros(len(merits), np.bool_)
    gaps_join[mirrored] = theirs > merits[mirrored]
    merits[mirrored] = np.maximum(theirs, merits[mirrored])

    most = np.maximum.reduceat(merits, cells.node_starts[:-1])
    tied = np.flatnonzero(merits == most.repeat(np.diff(cells.node_starts)))
    best = tied[np.searchsorted(tied, cells.node_starts[:-1])]
    group, last, gaps_join = group[best], last[best], gaps_join[best]
    chosen = (left[:, best] + gaps[:, group] * gaps_join).T
    sides, n_outputs = np.stack([chosen, total.T - chosen], axis=1), len(total) // 2
    cuts = cells.cuts[draw[group], np.minimum(last, cells.cuts.shape[1] - 1)]
    return Choices(
        cells.nodes,
        cells.input[draw[group]],
        np.where(last < n_cuts[group], cuts, _ALL_VALUES),
        (gap_bin[group] > last) & ~gaps_join,
        most - _merit(total, l2),
        sides[..., :n_outputs],
        np.maximum(sides[..., n_outputs:], 0),
    )


def _merit(sums: NDArray[np.floating[Any]], l2: float) -> Floats:
    gradients, hessians = sums[: len(sums) // 2], sums[len(sums) // 2 :]
    return np.asarray((gradients * gradients / (np.maximum(hessians, 0) + l2)).sum(axis=0))
