"""Each number's median and its outer values, found a decimal digit at a time from noisy counts.

Enough patients reach or pass each outer value. Nothing is counted twice, and a range that
holds few patients is not looked into, so no patient's own value shows.
"""

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.preprocessing import DECADES, EXPONENTS, CountDigits
from flame_common.protocol.requests import Ask, Setup

Floats = NDArray[np.float64]
LOW, MEDIAN, HIGH = range(3)
_MOST_DIGITS = 14
_PRECISION = 1e-3  # as a share of the distance between the outer values
_RANKS_FOR_MEDIAN = 200
# Each decade's lower end is a whole number times a power of ten, which is also its digits' step.
_WHOLES = np.concatenate([np.full(len(EXPONENTS) - 1, -10), [-10, 0], np.ones(len(EXPONENTS) - 1)])
_STEPS = np.concatenate([EXPONENTS[-2::-1], [EXPONENTS[0] - 1] * 2, EXPONENTS[:-1]])


def find_quantiles(ask: Ask, setup: Setup, decades: Floats) -> Floats:
    """(numbers, 3): the lower value, the median and the upper value, from the decades' counts."""
    noise, fewest, totals = setup.cell_noise, setup.scope.min_rows, decades.sum(axis=1)
    # One search for each of the three values of each number. `rank` counts from its range's
    # outer end: from above for the upper value, and otherwise from below.
    number, target = np.indices((len(decades), 3)).reshape(2, -1)
    rank = np.where(target == MEDIAN, totals[number] / 2, fewest)
    for_median = np.where(target == MEDIAN, totals[number] / _RANKS_FOR_MEDIAN, 0)
    enough = np.maximum(fewest, for_median)
    least = np.where(target == MEDIAN, 0, 3 * noise)
    cell, rank, count = _locate(decades[number], rank, target == HIGH, np.zeros(len(rank)))
    low, high, whole, step = DECADES[cell], DECADES[cell + 1], _WHOLES[cell], _STEPS[cell]

    for _ in range(_MOST_DIGITS):
        spread = np.repeat(low[HIGH::3] - high[LOW::3], 3)
        width = high - low
        open_ = np.flatnonzero((count > enough) & (width > np.maximum(_PRECISION * spread, 0)))
        if not len(open_):
            break
        wholes, power = whole[open_, None] + np.arange(11), 10.0 ** np.abs(step[open_, None])
        # Dividing by an exact power of ten gives the very float that the decimal is read as.
        edges = np.where(step[open_, None] < 0, wholes / power, wholes * power)
        edges = np.clip(edges, low[open_, None], high[open_, None])
        counts = _count(ask, number[open_], edges)
        counts += (count[open_, None] - counts.sum(axis=1, keepdims=True)) / counts.shape[1]
        cell, rank[open_], count[open_] = _locate(
            counts, rank[open_], target[open_] == HIGH, least[open_]
        )
        # Cell 0 is the range's lower end itself, and the others are its ten digits.
        digit, searches = np.maximum(cell - 1, 0), np.arange(len(open_))
        low[open_], high[open_] = edges[searches, digit], edges[searches, cell]
        whole[open_], step[open_] = 10 * (whole[open_] + digit), step[open_] - 1

    # A range with many patients is by now narrow, and its lower end is a round number. One with
    # few gives an outer value its inner end.
    sparse = np.select([target == LOW, target == HIGH], [high, low], (low + high) / 2)
    found = np.where(count > enough, low, sparse)
    return np.asarray(found.reshape(-1, 3))


def _count(ask: Ask, numbers: NDArray[np.intp], edges: Floats) -> Floats:
    """Searches that are in the same range share one count of it."""
    asked, own = np.unique(np.column_stack([numbers, edges]), axis=0, return_inverse=True)
    arrays = {"numbers": asked[:, 0].astype(np.int32), "edges": asked[:, 1:].copy()}
    return np.asarray(ask(CountDigits(arrays=arrays))["counts"][own.ravel()])


def _locate(
    counts: Floats, rank: Floats, from_above: NDArray[np.bool_], least: Floats
) -> tuple[NDArray[np.intp], Floats, Floats]:
    """The cell in which the running count reaches each rank, the rank within it, and its count.

    Noise alone can reach a small rank, so a cell needs more than `least`. Failing one, the cell
    furthest in is taken.
    """
    inward = np.where(from_above[:, None], counts[:, ::-1], counts)
    running, searches, last = inward.cumsum(axis=1), np.arange(len(counts)), counts.shape[1] - 1
    reached = (running >= rank[:, None]) & (inward > least[:, None])
    reached[:, last] = True
    at = reached.argmax(axis=1)
    count = inward[searches, at]
    return np.where(from_above, last - at, at), rank - running[searches, at] + count, count
