"""Each column's quartiles, found a decimal digit at a time from noisy counts.

No range is counted twice, and one that holds few patients is not looked into.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.table1 import DIGITS, decimal
from flame_common.data.schema import Number
from flame_common.data.table1 import QUARTILES
from flame_common.numerics.counts import nearest_counts
from flame_common.numerics.metrics import Floats

_MOST_DIGITS = 6
_PRECISION = 0.005  # as a share of the distance between the outer quartiles
_RANKS = 200  # a range with a smaller share of the patients is interpolated


def find_quartiles(
    count: Callable[[NDArray[np.int64]], Floats],
    numbers: Sequence[Number],
    present: Floats,
    is_whole: NDArray[np.bool_],
    fewest: int,
) -> Floats:
    """(numbers, columns, 3). `present` are the patients with a value, by number and column.

    `count` gives the counts in the tenths of ranges, as `CountRanges` describes them.
    """
    number, column, quartile = np.indices((*present.shape, len(QUARTILES))).reshape(3, -1)
    low, high = np.reshape([each.limits or (0, 0) for each in numbers], (-1, 2))[number].T
    # A search is in the range from `whole` to `whole + 1`, in units of 10 ** `exponent`. Its first
    # ten tenths start wherever they cover the limits.
    exponent = np.ceil(np.log10((high - low) / (DIGITS - 2))).astype(np.int64) + 1
    first = np.floor(low / 10.0 ** (exponent - 1)).astype(np.int64)
    whole, held = np.zeros_like(first), present[number, column]
    rank, enough = held * np.array(QUARTILES)[quartile], np.maximum(fewest, held / _RANKS)
    is_open = held > enough

    for _ in range(_MOST_DIGITS):
        if not len(at := np.flatnonzero(is_open)):
            break
        ranges = np.column_stack([number, column - 1, first, exponent - 1])[at]
        asked, own = np.unique(ranges, axis=0, return_inverse=True)
        counts = nearest_counts(count(asked)[own.ravel()], held[at])
        running, searches = counts.cumsum(axis=1), np.arange(len(at))
        digit = (running >= np.minimum(rank[at, None], running[:, -1:])).argmax(axis=1)
        held[at] = counts[searches, digit]
        rank[at] -= running[searches, digit] - held[at]
        whole[at], exponent[at] = first[at] + digit, exponent[at] - 1
        first = DIGITS * whole

        starts, width = decimal(whole, exponent), 10.0**exponent
        spread = np.repeat((starts + width)[2::3] - starts[::3], len(QUARTILES))
        is_exact = is_whole[number] & (exponent <= 0)
        is_open &= (held > enough) & (width > _PRECISION * spread) & ~is_exact

    # A range with many patients is by now narrow, and its start is the value that they share.
    share = np.where(held > enough, 0, rank / np.maximum(held, 1e-9)).clip(0, 0.999)
    found = (decimal(whole, exponent) + share * 10.0**exponent).clip(low, high)
    found = np.where(is_whole[number], np.floor(found), found)
    return np.sort(found.reshape(*present.shape, len(QUARTILES)))
