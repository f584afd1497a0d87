"""A large cohort's rows take turns, as in Friedman's (2002) stochastic gradient boosting."""

import math
from collections.abc import Sequence

from flame_common.computations.trees import MAX_TURNS
from flame_common.data.schema import Schema
from flame_common.members.trees.depth import safe_depth

_ROWS_A_ROUND = 100_000  # with a third as many, the trees lose 0.002 of AUC
_FEWEST_TO_SAMPLE = 5000  # of a class, in a round
_FEWEST_UNDER_NOISE = 1000


def usual_turns(class_counts: Sequence[int], noise: float) -> int:
    """Turns shrink each class's sums but not their noise, which a rare class may not bear."""
    turns = min(math.ceil(sum(class_counts) / _ROWS_A_ROUND), MAX_TURNS)
    if noise:
        turns = min(turns, min(filter(None, class_counts), default=0) // _FEWEST_UNDER_NOISE)
    return max(turns, 1)


def rare_classes(class_counts: Sequence[int], turns: int) -> tuple[int, ...]:
    """Those with too few rows to take turns."""
    fewest = turns * _FEWEST_TO_SAMPLE if turns > 1 else 0
    return tuple(at for at, count in enumerate(class_counts) if count < fewest)


def safe_turns(schema: Schema, patients: float, depth: int, wanted: int) -> int:
    """One turn's histograms are those of a smaller cohort, which must be safe at this depth too."""
    safe = (n for n in range(wanted, 1, -1) if safe_depth(schema, patients / n) >= depth)
    return next(safe, 1)
