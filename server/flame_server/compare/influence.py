"""The exact C-index or R² of rows at hand, and how much each row moves it.

The influences add up to zero, and the sum of their squares estimates the figure's variance. Two
models' influences on the same rows therefore give the variance of their difference.
"""

from typing import NamedTuple

import numpy as np

from flame_common.data.outcomes import Observed
from flame_common.numerics.metrics import Floats

_EVENTS_AT_ONCE = 256
_TINY = 1e-300


class Influenced(NamedTuple):
    value: float
    influences: Floats


def c_index(risks: Floats, observed: Observed) -> Influenced:
    """Harrell's. A patient with a competing event outlasts everyone, as in a run's figures."""
    is_event = observed.labels == 1
    times = np.where(observed.labels > 1, np.inf, observed.values)
    pairs, concordant, events = np.zeros(len(risks)), np.zeros(len(risks)), np.flatnonzero(is_event)
    for first in range(0, len(events), _EVENTS_AT_ONCE):
        rows = events[first : first + _EVENTS_AT_ONCE]
        own = times[rows, None]
        is_later = (times > own) | ((times == own) & ~is_event)
        agrees = is_later * (1 + np.sign(risks[rows, None] - risks)) / 2
        for totals, terms in ((pairs, is_later), (concordant, agrees)):
            totals += terms.sum(axis=0)
            totals[rows] += terms.sum(axis=1)
    total = max(pairs.sum(), _TINY)  # every pair is counted at both of its rows
    value = float(concordant.sum() / total)
    return Influenced(value, 2 * (concordant - value * pairs) / total)


def r2(predictions: Floats, observed: Observed) -> Influenced:
    errors = (predictions - observed.values) ** 2
    spreads = (observed.values - observed.values.mean()) ** 2
    total = max(spreads.sum(), _TINY)
    return Influenced(
        float(1 - errors.sum() / total), (errors.sum() / total * spreads - errors) / total
    )


INFLUENCED = {"survival": c_index, "continuous": r2}
