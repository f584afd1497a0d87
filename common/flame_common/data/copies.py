"""Rows that are copies of one another, as in a table that was appended twice or oversampled."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import Kind, judge_name, number_patients
from flame_common.study import CohortSettings

_CHANCE = 0.01  # that any two different patients of a table are taken for copies


def patients_of(rows: pd.DataFrame, key: str | None, settings: CohortSettings) -> NDArray[np.intp]:
    """Each row's patient, numbered by first appearance. Without a key, only copies share one."""
    if key is not None:
        return number_patients(rows[key])
    if settings.isolates_patients or settings.rows_are_patients:
        return np.arange(len(rows))
    return pd.factorize(first_copies(rows))[0]


def first_copies(rows: pd.DataFrame) -> NDArray[np.intp]:
    """Each row's number, or that of the first row which it equals beyond chance.

    In a table of a few flags different patients are often equal, and they stay apart.
    """
    numbers = np.arange(len(rows))
    rows = rows[[name for name in rows.columns if judge_name(name) is not Kind.IDENTIFIER]]
    groups = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    firsts = np.unique(groups, return_index=True)[1]
    if len(firsts) == len(rows):
        return numbers
    surprise = np.zeros(len(firsts))
    for _, column in rows.iloc[firsts].items():
        codes = pd.factorize(column)[0]
        shares = np.bincount(codes + 1)[codes + 1] / len(codes)
        # Blanks come in blocks, such as a whole panel that was not ordered.
        surprise -= np.where(codes < 0, 0, np.log(shares))
    is_beyond_chance = surprise > np.log(len(firsts) ** 2 / 2 / _CHANCE)
    return np.where(is_beyond_chance[groups], firsts[groups], numbers)
