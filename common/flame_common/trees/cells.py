"""The cells of one round's histograms: each open node, by each drawn input, by each of its bins."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.arrays import padded, unbuffered
from flame_common.trees.splits import Walk, level_of

Sums = NDArray[np.floating[Any]]

# Their cells fit the cache. At 2,048 the rows of `cells` would share cache lines, and turning it
# would take twice as long.
_ROWS_AT_ONCE = 2000
_MOST_ROWS_IN_FLOAT32 = 2**14  # sums of this many multiples of 1/1024 within ±1 are exact
_FEWEST_COMPARISONS = 8000  # that are worth a call of their own
_SHORTEST_RUN = 32
_FEWEST_ROWS_TO_PAD = 1000  # with fewer, the wider cells cost more than they save


@dataclass(frozen=True)
class Cells:
    """A draw is one input, with its own cut points, for all open nodes of one level.

    The cells are laid out by level, then node, then draw, then bin.
    """

    nodes: NDArray[np.int32]  # ascending
    level: NDArray[np.int32]  # of each draw, ascending
    input: NDArray[np.int32]
    cuts: NDArray[np.float32]  # (draws, most cuts), ascending and padded with infinity
    gap_bin: NDArray[np.int32]  # for missing values: a bin between the cuts, or one after them

    @classmethod
    def among(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(*(arrays[f"cells.{field.name}"] for field in fields(cls)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {f"cells.{field.name}": getattr(self, field.name) for field in fields(self)}

    @cached_property
    def n_cuts(self) -> NDArray[np.intp]:
        return np.asarray(np.isfinite(self.cuts).sum(axis=1))

    @cached_property
    def n_bins(self) -> NDArray[np.intp]:
        return np.asarray(np.maximum(self.n_cuts, self.gap_bin) + 1)

    @cached_property
    def node_starts(self) -> NDArray[np.intp]:
        """Where each open node's cells begin, and then how many cells there are."""
        widths = np.bincount(self.level, self.n_bins).astype(np.intp)
        return np.concatenate([[0], widths[level_of(self.nodes)].cumsum()])

    def __len__(self) -> int:
        return int(self.node_starts[-1])

    def add_up(self, walk: Walk, rows: NDArray[np.intp], terms: NDArray[np.float32]) -> Sums:
        """The sum of the `rows`' `terms` in each cell."""
        from scipy.sparse import csc_array  # slow to import, and only trees need it

        order = np.argsort(-self.n_cuts, kind="stable")
        size, width = min(len(rows), _ROWS_AT_ONCE), terms.shape[1]
        ones = np.ones(size * len(order), np.float32)
        ends = np.arange(size + 1, dtype=np.int32) * len(order)
        terms = padded(terms) if len(rows) > _FEWEST_ROWS_TO_PAD else terms
        # Rows in no open node go to spare cells at the end.
        before = self.n_bins.cumsum() - self.n_bins
        within = before - before[np.searchsorted(self.level, self.level)]
        n_cells = len(self) + int((within + self.n_bins).max(initial=0))
        starts = np.full(2**walk.depth, len(self), np.min_scalar_type(n_cells))
        starts[self.nodes] = self.node_starts[:-1]
        level, within = self.level[order], within[order, None].astype(starts.dtype)

        dtype = np.float32 if len(rows) <= _MOST_ROWS_IN_FLOAT32 else np.float64
        total = np.zeros((len(self), terms.shape[1]), dtype)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            cells = starts.take(_columns_at(walk.nodes, rows[part])).take(level, axis=0)
            with unbuffered():
                cells += within
                cells += self._bins(walk, rows[part], order)
            by_row = cells.T.astype(np.int32, order="C")
            member = ones[: cells.size], by_row.ravel(), ends[: len(by_row) + 1]
            total += (csc_array(member, (n_cells, len(by_row))) @ terms[part])[: len(self)]
        return total[:, :width]

    def _bins(
        self, walk: Walk, rows: NDArray[np.intp], order: NDArray[np.intp]
    ) -> NDArray[np.uint8]:
        """Whole-array comparisons beat a search for each value. `order` has most cuts first."""
        inputs, cuts = self.input[order], self.cuts[order]
        values = _columns_at(walk.columns, rows)[inputs]
        if walk.has_missing[inputs].any():
            bins = np.isnan(values).view(np.uint8) * self.gap_bin[order, None].astype(np.uint8)
        else:
            bins = np.zeros(values.shape, np.uint8)
        drawn = np.isfinite(cuts).sum(axis=0)
        n_common = np.count_nonzero(drawn * len(rows) > _FEWEST_COMPARISONS)
        for index, draws in enumerate(drawn[:n_common].tolist()):
            bins[:draws] += (values[:draws] > cuts[:draws, index, None]).view(np.uint8)
        if draws := drawn[n_common:].max(initial=0):  # the few that are cut finely, in one call
            is_above = values[:draws] > cuts[:draws, n_common:].T[..., None]
            bins[:draws] += is_above.view(np.uint8).sum(axis=0, dtype=np.uint8)
        return np.asarray(bins)

    def check(self, depth: int, n_inputs: int) -> None:
        """The sparse product trusts its indices, and ε trusts that a row is in one bin a draw."""
        nodes = np.concatenate([[0], self.nodes, [2**depth]])
        levels = np.concatenate([[0], self.level, [depth - 1]])
        if not (
            (nodes[:-1] < nodes[1:]).all()
            and (levels[:-1] <= levels[1:]).all()
            and ((self.input >= 0) & (self.input < n_inputs)).all()
            and ((self.gap_bin >= 0) & (self.gap_bin <= self.n_cuts + 1)).all()
            and (
                np.isfinite(self.cuts) == (np.arange(self.cuts.shape[1]) < self.n_cuts[:, None])
            ).all()
            and self.cuts.shape[1] < 255
            and self.level.shape == self.input.shape == self.gap_bin.shape == self.n_cuts.shape
        ):
            raise ValueError("the cells of a histogram do not fit together")


def _columns_at(array: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
    """Runs of neighbouring rows are copied ten times faster than single rows are picked."""
    ends = np.flatnonzero(rows[1:] - rows[:-1] != 1)
    if not len(ends):
        return array[:, rows[0] : rows[-1] + 1]
    if len(ends) > len(rows) / _SHORTEST_RUN:
        return array.take(rows, axis=1)
    runs = zip(rows[np.append(0, ends + 1)], rows[np.append(ends, -1)] + 1, strict=True)
    return np.concatenate([array[:, first:end] for first, end in runs], axis=1)
