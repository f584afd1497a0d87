"""How deep trees grow: by the cohort's size, and never so deep that they give its rows away.

Each cell is a linear equation in the counts of the features' combinations. Where those are few,
hundreds of rounds average any noise away, and only fewer equations help.
"""

import math

from flame_common.data.schema import Category, Feature, Schema
from flame_common.study.members import MAX_DEPTH

_VALUES_OF_A_NUMBER = 32  # the most bins that a tree sees at once
_COMBINATIONS_FOR_STUMPS, _COMBINATIONS_FOR_PAIRS = 2**10, 2**16
_CROWD = 25  # patients to a combination, among whom none stands out
_PATIENTS_A_LEAF = 32


def usual_depth(patients: float) -> int:
    """Under 512 patients, a depth of 3 gains 0.01 of AUC on a depth of 5."""
    return min(max(int(math.log2(max(patients / _PATIENTS_A_LEAF, 1))), 3), 5)


def safe_depth(schema: Schema, patients: float) -> int:
    values = [_n_values(feature) for feature in schema.features]
    combinations = math.prod(count or _VALUES_OF_A_NUMBER for count in values)
    if not patients / _CROWD < combinations <= _COMBINATIONS_FOR_PAIRS:
        return MAX_DEPTH
    return 1 if all(values) and combinations <= _COMBINATIONS_FOR_STUMPS else 2


def _n_values(feature: Feature) -> int | None:
    if isinstance(feature, Category):
        return len(feature.levels) + (not feature.other_is_gap)
    return 2 if feature.is_two_valued else None
