"""Moving a model's fused predictions to another population."""

import numpy as np

from flame_common.data.outcomes.base import Calibration, Floats, Outcome
from flame_common.data.outcomes.continuous import Continuous
from flame_common.data.outcomes.survival import Survival
from flame_common.numerics.scores import log_of


def log_hazards(risks: Floats) -> Floats:
    """The complementary log-log, on which proportional hazards are a shift."""
    return log_of(-np.log1p(-risks.clip(0, 1 - 1e-15)))


def recalibrated(outcome: Outcome, line: Calibration, predictions: Floats) -> Floats:
    """One line serves all horizons, so that a risk still rises with time."""
    if isinstance(outcome, Survival):
        return np.asarray(-np.expm1(-np.exp(line.slope * log_hazards(predictions) + line.offsets)))
    if isinstance(outcome, Continuous):
        return np.clip(line.slope * predictions + line.offsets, outcome.floor, outcome.ceiling)
    return line.apply(predictions)
