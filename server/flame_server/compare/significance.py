"""A paired test for every pair of a table's models, over several seeds, with Holm's correction."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from flame_common.numerics.metrics import Floats
from flame_common.scoring.uncertainty import mcnemar
from flame_server.compare.influence import Influenced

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
    return _corrected(tests)


def influence_tests(
    patients: NDArray[np.intp], figures: Mapping[str, Sequence[Influenced]]
) -> pd.DataFrame:
    """Student's test of the mean difference over the seeds, whose rows `patients` has end to end.

    A patient's influences are added up before they are squared, so each counts once here too.
    """
    people, each = np.unique(patients, return_inverse=True)
    values = {name: sum(seed.value for seed in own) for name, own in figures.items()}
    influences = {
        name: np.bincount(each, np.concatenate([seed.influences for seed in own]))
        for name, own in figures.items()
    }
    tests = []
    for first, second in combinations(figures, 2):
        error = np.linalg.norm(influences[first] - influences[second])
        lead = abs(values[first] - values[second])
        p = 2 * stdtr(len(people) - 1, -lead / error) if error and len(people) > 1 else 1.0
        tests.append((first, second, None, None, p))
    return _corrected(tests).drop(columns=["only_first", "only_second"])


def _corrected(tests: Sequence[Sequence[object]]) -> pd.DataFrame:
    frame = pd.DataFrame(tests, columns=list(COLUMNS[:-1]))
    return frame.assign(p_holm=holm(frame["p"].tolist()))
