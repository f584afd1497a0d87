"""Where each input may be cut, found from counts.

Plain quantiles waste their cuts on a common value, and lose the rare ones that mark a rare class.
Here a value that enough patients share gets a bin to itself, however small its share.
"""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.trees import CountBins
from flame_common.data.schema import Number, Schema
from flame_common.members.base import Task
from flame_common.protocol.requests import Ask
from flame_common.protocol.sums import above_noise

Floats = NDArray[np.float64]
_MOST_CUTS = 254
_FEWEST_ROWS = 5
_PASSES, _MOST_PIECES = 3, 32
# In deviations from the median: fine near it, yet reaching far into a tail.
_FIRST_EDGES = 0.25 * np.sinh(np.linspace(-5, 5, 64))
_NORMAL_CUTS = np.array([NormalDist().inv_cdf(share) for share in np.arange(1, 32) / 32])


@dataclass(frozen=True)
class Bins:
    cuts: NDArray[np.float32]  # (inputs, most cuts), padded with infinity
    fills: NDArray[np.float32]  # what a gap counts as; NaN where gaps are common enough for a bin

    @classmethod
    def of(cls, cuts: list[Floats], fills: Any) -> Self:
        table = np.full((len(cuts), max(1, *map(len, cuts))), np.inf, np.float32)
        for row, own in zip(table, cuts, strict=True):
            row[: len(own)] = own
        return cls(table, np.array(fills, np.float32))


def _numbers(schema: Schema) -> list[Number | None]:
    """For each input, its feature if that is a number. The others hold 0 or 1."""
    by_name = {f.name: f for f in schema.features if isinstance(f, Number)}
    return [by_name.get(name) for name in schema.input_names]


def assume_bins(schema: Schema) -> Bins:
    """Under ε no budget is spent on bins: each number is taken to be normally distributed."""
    cuts = [n.mean + n.scale * _NORMAL_CUTS if n else np.array([0.5]) for n in _numbers(schema)]
    return Bins.of(cuts, schema.input_fills)


@dataclass(frozen=True)
class ValueCounts:
    """For each input, the training rows between fine edges, and then those with a gap."""

    edges: list[Floats]
    counts: list[Floats]
    rows: int
    fewest: float  # gaps are treated apart if there are so many

    @property
    def gaps(self) -> Floats:
        """Each input's share of them, or 0 where they are too few."""
        gaps = np.array([own[-1] for own in self.counts])
        return np.where(gaps >= self.fewest, gaps / max(self.rows, 1), 0)

    def quantiles(self, levels: Floats) -> Floats:
        """As (inputs, levels). None lies so far out that fewer than `fewest` rows reach it."""
        found = []
        for edges, counts in zip(self.edges, self.counts, strict=True):
            padded, below = np.pad(edges, 1, mode="edge"), counts[:-1].cumsum()
            margin = min(self.fewest, below[-1] / 2)
            at = below.searchsorted(np.clip(levels * below[-1], margin, below[-1] - margin))
            found.append((padded[at] + padded[at + 1]) / 2)
        return np.array(found)


def count_values(
    ask: Ask, schema: Schema, rows: int, noise: float, fewest: float = 4.5
) -> ValueCounts:
    """Count, then divide the crowded bins and count their pieces. `noise` is that of each count."""
    numbers = _numbers(schema)
    edges = [_first_edges(number) if number else np.array([0.5]) for number in numbers]
    counts = [np.full(len(own) + 2, np.nan) for own in edges]  # NaN until counted
    for passes_left in reversed(range(_PASSES)):
        sizes, flat = np.array([len(own) for own in edges]), np.concatenate(counts)
        if (is_new := np.isnan(flat)).any():
            arrays = {"edges": np.concatenate(edges, dtype=np.float32), "n_edges": sizes}
            counted = ask(CountBins(arrays={**arrays, "wanted": is_new}))["bins"]
            flat[is_new] = above_noise(counted, noise, deviations=2)
        counts = np.split(flat, (sizes + 2).cumsum()[:-1])
        for index in (index for index, number in enumerate(numbers) if number and passes_left):
            edges[index], counts[index] = _divide(edges[index], counts[index], _rows_a_bin(rows))
    return ValueCounts(edges, counts, rows, fewest)


def counted_values(task: Task) -> ValueCounts:
    """For `Task.shared`."""
    rows, setup = sum(task.class_counts()), task.setup
    return count_values(task.ask, task.schema, rows, setup.cell_noise, setup.scope.min_rows)


def bins_of(schema: Schema, values: ValueCounts) -> Bins:
    cuts = [
        _merge(edges, counts[:-1], _rows_a_bin(values.rows)) if number else edges
        for number, edges, counts in zip(_numbers(schema), values.edges, values.counts, strict=True)
    ]
    return Bins.of(cuts, np.where(values.gaps > 0, np.nan, schema.input_fills))


def _rows_a_bin(rows: int) -> float:
    return max(_FEWEST_ROWS, rows / _MOST_CUTS)


def _first_edges(number: Number) -> Floats:
    # The scale's last digits depend on how the rows are shared among sites.
    edges = number.median + float(f"{number.scale:.3g}") * _FIRST_EDGES
    if number.limits:  # no value lies beyond them
        first, last = np.searchsorted(edges, number.limits)
        edges = edges[max(first - 1, 0) : last + 1]
    return np.unique(edges.astype(np.float32)).astype(np.float64)


def _divide(edges: Floats, counts: Floats, wanted: float) -> tuple[Floats, Floats]:
    """Cut crowded bins into even pieces, whose counts are not yet known."""
    inner = counts[1:-2]
    pieces = np.clip(np.ceil(inner / wanted), 1, _MOST_PIECES).astype(np.intp)
    marks = np.concatenate([[0], pieces.cumsum()])
    finer = np.interp(np.arange(marks[-1] + 1), marks, edges)
    inner = np.where(pieces > 1, np.nan, inner).repeat(pieces)
    return finer, np.concatenate([counts[:1], inner, counts[-2:]])


def _merge(edges: Floats, counts: Floats, wanted: float) -> Floats:
    """Join bins until each has enough rows, and cut midway through any empty stretch."""
    occupied = np.flatnonzero(counts)
    sizes = counts[occupied].tolist()
    ends, held, above = [], 0.0, sum(sizes)
    fewest = min(_FEWEST_ROWS, above / 10)
    for index, (size, next_size) in enumerate(pairwise(sizes)):
        held += size
        above -= size
        if (held >= wanted or next_size >= wanted) and held >= fewest and above >= fewest:
            ends.append(index)
            held = 0.0
    cuts = ((edges[occupied[:-1]] + edges[occupied[1:] - 1]) / 2)[ends]
    return np.asarray(cuts[np.linspace(0, len(cuts) - 1, min(len(cuts), _MOST_CUTS), dtype=int)])
