"""From one characteristic's noisy counts to counts that can be printed."""

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.counts import nearest_counts, whole_counts
from flame_common.numerics.metrics import Floats

Counts = NDArray[np.int64]


def printable_counts(noisy: Floats, patients: Counts, fewest: int) -> Counts:
    """Whole counts by cell and group, that add up to each group's `patients`.

    A cell under `fewest` is printed as such, and the others would give it away by subtraction. So
    it first gets a value that does not depend on its own, and the others make up the difference.
    """
    estimates = nearest_counts(noisy.T, patients).T
    is_small = estimates < fewest - 0.5
    counts = np.zeros(noisy.shape, np.int64)
    for row, small, own in zip(counts, is_small, estimates, strict=True):
        if n_small := int(small.sum()):
            together = round(own[small].sum())
            together = together if together >= fewest else fewest // 2
            row[small] = whole_counts(np.full(n_small, together / n_small)).clip(max=fewest - 1)
    for column, small, own, total in zip(counts.T, is_small.T, estimates.T, patients, strict=True):
        if small.all() or (rest := total - column.sum()) < 0:
            column[:] = whole_counts(nearest_counts(column.astype(float), total))
        else:
            column[~small] = whole_counts(nearest_counts(own[~small], rest))
    return counts
