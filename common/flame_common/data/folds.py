"""Dividing patients among the folds of cross-validation.

Each patient has a place on a circle, and each fold is an arc of it. A fold's model is tested on
that arc, validated on the next, and trained on the rest. The delivered model has no test arc.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flame_common.data.splits import Part, lots_of
from flame_common.numerics.counts import count_patients
from flame_common.study import Split

Places = NDArray[np.int16]
_PLACES_A_FOLD = 100


def place_evenly(strata: NDArray[np.intp], split: Split, seed: int) -> Places:
    """Stratified: every arc gets its share of each class, to within one patient."""
    rng, lots = np.random.default_rng([seed, len(strata)]), np.empty(len(strata))
    for stratum in np.unique(strata):
        size = np.count_nonzero(strata == stratum)
        lots[strata == stratum] = (rng.permutation(size) + rng.random()) / size
    return _places(lots, split)


def place_by_id(ids: Sequence[str], split: Split, seed: int) -> Places:
    """A patient whom several hospitals know by one id gets the same place at each."""
    return _places(lots_of(ids, seed)[0], split)


def _places(lots: NDArray[np.float64], split: Split) -> Places:
    return (lots * split.n_folds * _PLACES_A_FOLD).astype(np.int16)


def folds_at(places: Places) -> Places:
    return places // _PLACES_A_FOLD


def parts_at(places: Places, split: Split, fold: int | None = None) -> NDArray[np.int8]:
    """For one fold's model, or for the delivered one."""
    others = max(split.n_folds - 1, 1) * split.validation
    # Whole folds where they fit, since two models' sums differ by the patients between the cuts.
    width = _PLACES_A_FOLD * (round(others) if 0 < round(others) < split.n_folds - 1 else others)
    start = 0 if fold is None else (fold + 1) * _PLACES_A_FOLD
    validates = (places - start) % (split.n_folds * _PLACES_A_FOLD) < width
    parts = np.where(validates, Part.VALIDATION, Part.TRAIN).astype(np.int8)
    if fold is not None:
        parts[folds_at(places) == fold] = Part.TEST
    return parts


def without_thin_parts(
    parts: NDArray[np.int8], labels: NDArray[np.intp], patients: NDArray[np.intp], fewest: int
) -> NDArray[np.int8]:
    """For a site whose own sums can be seen: no part of them may rest on a few of a class.

    A class with too few patients here is only tested on. If a class is too small to divide, the
    site gives no validation rows, since those of the other classes alone would tilt the model.
    """

    def is_thin(rows: NDArray[np.bool_]) -> bool:
        return 0 < count_patients(patients[rows]) < fewest

    rare = [label for label in np.unique(labels) if is_thin(labels == label)]
    is_learnt = ~np.isin(labels, rare)
    if any(is_thin((labels == c) & (parts == p)) for c in set(labels[is_learnt]) for p in Part):
        parts = np.full_like(parts, Part.TRAIN)
    return np.where(is_learnt, parts, Part.TEST).astype(np.int8)
