"""Dividing patients among training, validation and test."""

import hashlib
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import positions
from flame_common.errors import FlameError
from flame_common.study import Split


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


NO_PART = np.int8(-1)
_PART_BY_KEY = {
    **dict.fromkeys(("0", "false", "no", "train", "training"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), Part.VALIDATION),
    **dict.fromkeys(("1", "true", "yes", "test", "testing"), Part.TEST),
}


def predefined_parts(
    column: pd.Series, source: str, patients: NDArray[np.intp], id_column: str | None
) -> NDArray[np.int8]:
    """Each patient's part, as a column of the table gives it."""
    found = positions(column, _PART_BY_KEY)
    if (found < 0).any():
        raise FlameError(
            f"'{column.name}' in {source} does not give the split of data row "
            f"{column.index[found < 0][0] + 1}. Use 0 and 1, or train, validation and test."
        )
    by_row = np.array(list(_PART_BY_KEY.values()), np.int8)[found]
    by_patient = np.empty(patients.max() + 1, np.int8)
    by_patient[patients] = by_row
    if (straddles := by_patient[patients] != by_row).any():
        raise FlameError(
            f"'{column.name}' in {source} puts the patient of data row "
            f"{column.index[straddles][0] + 1} on both sides of the split. "
            f"Give all rows with the same '{id_column}' the same value."
        )
    return by_patient


def own_parts(column: pd.Series, patients: NDArray[np.intp]) -> NDArray[np.int8]:
    """As `predefined_parts`, with no cell an error: an unknown value is training, and a patient on
    both sides is held out.
    """
    by_row = np.array([*_PART_BY_KEY.values(), Part.TRAIN], np.int8)
    by_patient = np.zeros(patients.max() + 1, np.int8)
    np.maximum.at(by_patient, patients, by_row[positions(column, _PART_BY_KEY)])
    return by_patient


def split_patients(
    strata: NDArray[np.intp], given: NDArray[np.int8] | None, split: Split, seed: int
) -> NDArray[np.int8]:
    """Return each patient's part, stratified. `given` is a predefined split, which is kept."""
    rng = np.random.default_rng([seed, len(strata)])
    if given is None:
        parts = np.full(len(strata), Part.TRAIN, np.int8)
        _move_from_training(parts, strata, Part.TEST, split.test_share, rng)
    else:
        parts = given.copy()
    if not (parts == Part.VALIDATION).any():
        _move_from_training(parts, strata, Part.VALIDATION, split.validation, rng)
    return parts


def split_independently(
    patients: Sequence[str], given: NDArray[np.int8] | None, split: Split, seed: int
) -> NDArray[np.int8]:
    """Place each patient by a hash of their own key, to isolate them: in a stratified split,
    one more patient would move others from part to part."""
    for_test, for_validation = lots_of(patients, seed)
    drawn = np.where(for_test < split.test_share, Part.TEST, Part.TRAIN)
    parts = drawn if given is None else given.copy()
    parts[(parts == Part.TRAIN) & (for_validation < split.validation)] = Part.VALIDATION
    return parts.astype(np.int8)


def lots_of(patients: Sequence[str], seed: int) -> NDArray[np.float64]:
    """Two rows of numbers between 0 and 1, each of which follows from one patient's key."""
    hashes = b"".join(hashlib.sha256(f"{seed} {key}".encode()).digest()[:8] for key in patients)
    return np.asarray(np.frombuffer(hashes, "<u4").reshape(-1, 2).T / 2**32)


def _move_from_training(
    parts: NDArray[np.int8],
    strata: NDArray[np.intp],
    part: Part,
    fraction: float,
    rng: np.random.Generator,
) -> None:
    for stratum in np.unique(strata):
        candidates = rng.permutation(np.flatnonzero((strata == stratum) & (parts == Part.TRAIN)))
        # Random rounding keeps the fraction right over many small classes and sites.
        count = int(len(candidates) * fraction + rng.random())
        parts[candidates[: min(count, len(candidates) - 1)]] = part
