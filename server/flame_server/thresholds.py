"""Where each input's class mix changes, by the MDL rule of Fayyad and Irani (1993)."""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

from flame_common.network_requests import BIN_EDGES, MAX_THRESHOLDS


def find_thresholds(histograms: NDArray[np.float64]) -> NDArray[np.float64]:
    """From counts by input, bin and class, up to `MAX_THRESHOLDS` for each input, then NaN."""
    thresholds = np.full((len(histograms), MAX_THRESHOLDS), np.nan)
    for found, counts in zip(thresholds, histograms, strict=True):
        filled = np.flatnonzero(counts.any(axis=1))
        cuts = np.array(sorted(_cuts(counts[filled])), np.intp)
        # Halfway across the empty bins, which for whole-number scores is between two of them.
        found[: len(cuts)] = (BIN_EDGES[filled[cuts - 1]] + BIN_EDGES[filled[cuts] - 1]) / 2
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
