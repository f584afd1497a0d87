"""Counting patients, and making noisy counts consistent with a total that is known."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flame_common.numerics.metrics import Floats


def count_patients(patients: NDArray[np.intp]) -> int:
    """From each row's patient's number. `np.unique` takes hundreds of times as long."""
    return int(np.count_nonzero(np.bincount(patients)))


def patient_weights(patients: NDArray[np.intp], most: float = 1) -> Floats:
    """For each row, so that no patient's rows weigh more than `most` together."""
    return np.asarray(np.minimum(1, most / np.bincount(patients)[patients]))


def nearest_counts(noisy: Floats, totals: ArrayLike) -> Floats:
    """The nearest counts that are not negative and add up to `totals` along the last axis."""
    running = np.sort(noisy)[..., ::-1].cumsum(axis=-1) - np.expand_dims(totals, -1)
    excess = (running / np.arange(1, noisy.shape[-1] + 1)).max(axis=-1, keepdims=True)
    return np.asarray(np.maximum(noisy - excess, 0))


def whole_counts(counts: Floats) -> NDArray[np.int64]:
    """Rounded by the largest remainder method, which keeps their total."""
    whole = np.floor(counts).astype(np.int64)
    short = round(float(counts.sum() - whole.sum()))
    whole[np.argsort(whole - counts, kind="stable")[:short]] += 1
    return whole
