"""Without ε, the additive model is a ridge regression on its terms."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.linear import CurveLoss
from flame_common.data.schema import QUANTILE_LEVELS, Schema
from flame_common.members.additive.terms import Terms, counted_terms
from flame_common.members.base import Task
from flame_common.members.linear.fitting import Design
from flame_common.members.trees.bins import counted_values
from flame_common.numerics.curves import Floats

# More degrees, or looser bends, cost 0.002 of this member's AUC on the tuning tables.
_DEGREE = 4
_SMOOTHNESS = 1.5  # the power of the terms' priors
_MOST_BENDS = 2000
_STRICTER = 3  # than the linear member's penalties, since there are more terms than inputs


def curved_design(task: Task) -> tuple[Terms, Design]:
    """For `Task.shared`."""
    values = task.shared(counted_values)
    return design_of(task.schema, values.quantiles(QUANTILE_LEVELS).astype(np.float32), values.gaps)


def design_of(schema: Schema, quantiles: NDArray[np.float32], gaps: Floats) -> tuple[Terms, Design]:
    degree = min(_DEGREE, 1 + _MOST_BENDS // max(len(schema.numbers), 1))
    terms = counted_terms(schema, quantiles, gaps, degree)
    return terms, Design(
        terms.priors**_SMOOTHNESS,
        "diagonal",
        [_STRICTER * penalty for penalty in schema.outcome.penalties[:-1]],
        partial(CurveLoss, degree=degree),
        {"quantiles": quantiles, "gaps": gaps},
    )
