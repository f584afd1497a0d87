"""Choosing each open node's split from its summed histograms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.cells import Cells
from flame_common.trees.splits import level_of

Floats = NDArray[np.float32]
_ALL_VALUES = np.finfo(np.float32).max  # the threshold of a split between values and gaps


@dataclass(frozen=True)
class Choices:
    """The best split of each of a level's open nodes."""

    node: NDArray[np.int32]
    input: NDArray[np.int32]
    threshold: Floats
    gap_right: NDArray[np.bool_]
    gain: Floats  # twice the fall in the loss that a full Newton step promises
    gradients: Floats  # (nodes, 2, outputs), for the left and right sides
    hessians: Floats


def choose(cells: Cells, histograms: Floats, level: int, l2: float) -> Choices:
    """`histograms` is (gradients then hessians, cells)."""
    is_open, draws = level_of(cells.nodes) == level, np.flatnonzero(cells.level == level)
    n_bins, n_cuts, gap_bin = cells.n_bins[draws], cells.n_cuts[draws], cells.gap_bin[draws]
    first, width = cells.node_starts[is_open.argmax()], n_bins.sum()
    sums = histograms[:, first : first + is_open.sum() * width].reshape(len(histograms), -1, width)

    # Every draw adds up to the node's total but for its noise. Their mean is the better total,
    # and sharing out each draw's excess halves the noise in its sides.
    starts = n_bins.cumsum() - n_bins
    totals, trust = np.add.reduceat(sums, starts, axis=2), (1 / n_bins).astype(np.float32)
    total = (totals * trust).sum(axis=2, keepdims=True) / trust.sum()
    sums = sums - ((totals - total) * trust).repeat(n_bins, axis=2)
    sums[..., starts[1:]] -= total  # so that one running sum restarts at each draw
    running = sums.cumsum(axis=2)

    # A candidate sends the bins up to `last` left. Gaps with a bin of their own may join them.
    draw = np.arange(len(draws)).repeat(n_bins - 1)
    last = np.arange(len(draw)) + draw - starts[draw]
    gap_right = gap_bin[draw] > last
    mirrored = np.flatnonzero((gap_bin > n_cuts)[draw] & (last < n_cuts[draw]))
    left = running.take(starts[draw] + last, axis=2)
    with_gaps = left[..., mirrored] + sums[..., (starts + gap_bin)[draw[mirrored]]]
    left = np.concatenate([left, with_gaps], axis=2)
    draw, last = (np.concatenate([each, each[mirrored]]) for each in (draw, last))
    gap_right = np.concatenate([gap_right, np.zeros(len(mirrored), bool)])

    gains = _merit(left, l2) + _merit(total - left, l2) - _merit(total, l2)
    best, nodes = gains.argmax(axis=1), np.arange(len(gains))
    chosen = left[:, nodes, best].T
    gradients, hessians = np.split(np.stack([chosen, total[..., 0].T - chosen], axis=1), 2, axis=2)
    draw, last = draws[draw[best]], last[best]
    cuts = cells.cuts[draw, np.minimum(last, cells.cuts.shape[1] - 1)]
    return Choices(
        cells.nodes[is_open],
        cells.input[draw],
        np.where(last < cells.n_cuts[draw], cuts, _ALL_VALUES),
        gap_right[best],
        gains[nodes, best],
        gradients,
        np.maximum(hessians, 0),
    )


def _merit(sums: Floats, l2: float) -> Floats:
    gradients, hessians = sums[: len(sums) // 2], sums[len(sums) // 2 :]
    return np.asarray((gradients * gradients / (np.maximum(hessians, 0) + l2)).sum(axis=0))
