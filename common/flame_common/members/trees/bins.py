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


def find_bins(ask: Ask, schema: Schema, rows: int, noise: float, fewest: float = 4.5) -> Bins:
    """Count, then divide the crowded bins and count their pieces. `noise` is that of each count,
    and gaps get a bin of their own if there are `fewest` of them."""
    numbers, wanted = _numbers(schema), max(_FEWEST_ROWS, rows / _MOST_CUTS)
    edges = [_first_edges(number) if number else np.array([0.5]) for number in numbers]
    counts = [np.full(len(own) + 2, np.nan) for own in edges]  # NaN until counted; gaps come last
    for passes_left in reversed(range(_PASSES)):
        sizes, flat = np.array([len(own) for own in edges]), np.concatenate(counts)
        if (is_new := np.isnan(flat)).any():
            arrays = {"edges": np.concatenate(edges, dtype=np.float32), "n_edges": sizes}
            counted = ask(CountBins(arrays={**arrays, "wanted": is_new}))["bins"]
            flat[is_new] = above_noise(counted, noise, deviations=2)
        counts = np.split(flat, (sizes + 2).cumsum()[:-1])
        for index in (index for index, number in enumerate(numbers) if number):
            if passes_left:
                edges[index], counts[index] = _divide(edges[index], counts[index], wanted)
            else:
                edges[index] = _merge(edges[index], counts[index][:-1], wanted)
    has_gaps = np.array([own[-1] >= fewest for own in counts])
    return Bins.of(edges, np.where(has_gaps, np.nan, schema.input_fills))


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
