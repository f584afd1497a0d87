"""Where each input's class mix changes, by the MDL rule of Fayyad and Irani (1993)."""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.network import ClassHistograms
from flame_common.protocol.requests import Ask
from flame_common.study.network_catalogue import MAX_THRESHOLDS

_ROWS_TO_A_BIN = 4  # enough that most bins stand clear of the gate's noise
_FEWEST_EDGES, _MOST_EDGES = 16, 512
_REACH = 2.8  # sinh of it is eight standard deviations


def find_thresholds(ask: Ask, training_rows: int, cell_noise: float) -> NDArray[np.float64]:
    """For each flat input, up to `MAX_THRESHOLDS` in standard deviations, and then NaN."""
    n_edges = min(max(training_rows // _ROWS_TO_A_BIN, _FEWEST_EDGES), _MOST_EDGES)
    edges = np.sinh(np.linspace(-_REACH, _REACH, n_edges))
    histograms = ask(ClassHistograms(arrays={"edges": edges}))["counts"]
    is_clear = histograms.sum(axis=2) > 4 * cell_noise * math.sqrt(histograms.shape[2])
    histograms = np.rint(histograms).clip(min=0) * is_clear[..., None]

    thresholds = np.full((len(histograms), MAX_THRESHOLDS), np.nan)
    for found, counts in zip(thresholds, histograms, strict=True):
        filled = np.flatnonzero(counts.any(axis=1))
        cuts = np.array(sorted(_cuts(counts[filled])), np.intp)
        # Halfway across the empty bins, which for whole-number scores is between two of them.
        found[: len(cuts)] = (edges[filled[cuts - 1]] + edges[filled[cuts] - 1]) / 2
    return thresholds


def _cuts(counts: NDArray[np.float64]) -> list[int]:
    """The first bin above each cut. Cuts that save the most bits are made first."""
    cuts: list[int] = []
    waiting = _best_cut(counts, 0, len(counts))
    while waiting and len(cuts) < MAX_THRESHOLDS:
        _, start, cut, stop = heapq.heappop(waiting)
        cuts.append(cut)
        for candidate in _best_cut(counts, start, cut) + _best_cut(counts, cut, stop):
            heapq.heappush(waiting, candidate)
    return cuts


def _best_cut(
    counts: NDArray[np.float64], start: int, stop: int
) -> list[tuple[float, int, int, int]]:
    """Empty unless a cut saves more bits than it takes to describe."""
    if stop - start < 2:
        return []
    running = counts[start:stop].cumsum(axis=0)
    whole, below = running[-1], running[:-1]
    savings = _bits(whole) - _bits(below) - _bits(whole - below)
    best = int(savings.argmax())
    parts = np.array([whole, below[best], whole - below[best]])
    classes = (parts > 0).sum(axis=1)
    entropies = _bits(parts) / parts.sum(axis=1)
    cost = math.log2(len(below)) + math.log2(3 ** int(classes[0]) - 2)
    cost -= (classes * entropies) @ [1, -1, -1]
    return [(-savings[best], start, start + best + 1, stop)] if savings[best] > cost else []


def _bits(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rows times the entropy of their classes (the last axis)."""
    rows = counts.sum(axis=-1, keepdims=True)
    return np.asarray((counts * np.log2(rows / np.maximum(counts, 1))).sum(axis=-1))
