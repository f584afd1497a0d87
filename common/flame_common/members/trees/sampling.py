"""A large cohort's rows take turns, as in Friedman's (2002) stochastic gradient boosting."""

import math
from collections.abc import Sequence

from flame_common.computations.trees import MAX_TURNS
from flame_common.data.schema import Schema
from flame_common.members.trees.depth import safe_depth

_ROWS_A_ROUND = 100_000  # with a third as many, the trees lose 0.002 of AUC
_FEWEST_OF_A_CLASS = 5000


def usual_turns(class_counts: Sequence[int]) -> int:
    """A rare class keeps all its rows in every round, and so then do the others.

    Sampling only those would need the rare rows to weigh less, and their splits then lose to noise.
    """
    rarest = min(filter(None, class_counts), default=0)
    turns = min(math.ceil(sum(class_counts) / _ROWS_A_ROUND), rarest // _FEWEST_OF_A_CLASS)
    return min(max(turns, 1), MAX_TURNS)


def safe_turns(schema: Schema, patients: float, depth: int, wanted: int) -> int:
    """One turn's histograms are those of a smaller cohort, which must be safe at this depth too."""
    safe = (n for n in range(wanted, 1, -1) if safe_depth(schema, patients / n) >= depth)
    return next(safe, 1)
