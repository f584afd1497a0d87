"""McNemar's test for every pair of a table's models, over several seeds, with Holm's correction."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.numerics.metrics import Floats
from flame_common.scoring.uncertainty import mcnemar

LEVEL = 0.05
COLUMNS = ("first", "second", "only_first", "only_second", "p", "p_holm")


def holm(p_values: Sequence[float]) -> Floats:
    """Holm's adjusted p-values, which control the family-wise error rate."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1.0)[np.argsort(order)]


def pairwise_tests(
    patients: NDArray[np.intp], is_right: Mapping[str, NDArray[np.bool_]]
) -> pd.DataFrame:
    """The arrays hold the test rows of every seed, end to end.

    Seeds share test patients, and a patient may have several rows, so rows are not independent.
    Each patient therefore counts once, for the model that is right about them more often.
    """
    right = {name: np.bincount(patients, own) for name, own in is_right.items()}
    tests = []
    for first, second in combinations(right, 2):
        wins = int((right[first] > right[second]).sum()), int((right[second] > right[first]).sum())
        tests.append((first, second, *wins, mcnemar(*wins)))
    frame = pd.DataFrame(tests, columns=list(COLUMNS[:-1]))
    return frame.assign(p_holm=holm(frame["p"].tolist()))
