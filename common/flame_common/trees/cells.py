"""The cells of one round's histograms: each open node, by each drawn input, by each of its bins."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.splits import Walk, level_of

# Sums of this many multiples of 1/1024 are exact in float32, and their cells fit the cache.
# At 2,048 the rows of `cells` would share cache lines, and turning it would take twice as long.
_ROWS_AT_ONCE = 2000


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

    def add_up(
        self, walk: Walk, rows: NDArray[np.intp], terms: NDArray[np.float32]
    ) -> NDArray[np.float64]:
        """The sum of the `rows`' `terms` in each cell."""
        from scipy.sparse import csc_array  # slow to import, and only trees need it

        # Rows in no open node go to spare cells at the end.
        starts = np.full(2**walk.depth, len(self), np.int32)
        starts[self.nodes] = self.node_starts[:-1]
        before = self.n_bins.cumsum() - self.n_bins
        within = (before - before[np.searchsorted(self.level, self.level)]).astype(np.int32)
        total = np.zeros((len(self) + self.n_bins.sum(), terms.shape[1]))
        order = np.argsort(-self.n_cuts, kind="stable")
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            cells = starts.take(walk.nodes.take(rows[part], axis=1)).take(self.level[order], axis=0)
            cells += within[order, None]
            cells += self._bins(walk, rows[part], order)
            ends = np.arange(0, cells.size + 1, len(order), dtype=np.int32)
            member = (np.ones(cells.size, np.float32), cells.T.ravel(), ends)
            total += csc_array(member, (len(total), cells.shape[1])) @ terms[part]
        return total[: len(self)]

    def _bins(
        self, walk: Walk, rows: NDArray[np.intp], order: NDArray[np.intp]
    ) -> NDArray[np.uint8]:
        """Whole-array comparisons beat a search for each value. `order` has most cuts first."""
        inputs, cuts = self.input[order], self.cuts[order]
        values = walk.columns[inputs, rows[0] : rows[-1] + 1]
        if values.shape[1] != len(rows):
            values = values[:, rows - rows[0]]
        bins = np.zeros(values.shape, np.uint8)
        for index, draws in enumerate(np.isfinite(cuts).sum(axis=0)):
            bins[:draws] += (values[:draws] > cuts[:draws, index, None]).view(np.uint8)
        incomplete = np.flatnonzero(walk.has_missing[inputs])
        bins[incomplete] += np.isnan(values[incomplete]) * self.gap_bin[
            order[incomplete], None
        ].astype(np.uint8)
        return bins

    def check(self, depth: int, n_inputs: int) -> None:
        """The sparse product trusts its indices, and ε trusts that a row is in one bin a draw."""
        if not (
            (np.diff(self.nodes, prepend=0, append=2**depth) > 0).all()
            and (np.diff(self.level, prepend=0, append=depth - 1) >= 0).all()
            and ((self.input >= 0) & (self.input < n_inputs)).all()
            and ((self.gap_bin >= 0) & (self.gap_bin <= self.n_cuts + 1)).all()
            and (
                np.isfinite(self.cuts) == (np.arange(self.cuts.shape[1]) < self.n_cuts[:, None])
            ).all()
            and self.cuts.shape[1] < 255
            and self.level.shape == self.input.shape == self.gap_bin.shape == self.n_cuts.shape
        ):
            raise ValueError("the cells of a histogram do not fit together")
