"""What a study predicts: classes, the time to an event, or a number."""

from flame_common.data.outcomes.base import Calibration, Observed, Outcome, ScoredOutcome
from flame_common.data.outcomes.classes import Classes
from flame_common.data.outcomes.continuous import Continuous
from flame_common.data.outcomes.survival import Survival

__all__ = [
    "Calibration",
    "Classes",
    "Continuous",
    "Observed",
    "Outcome",
    "ScoredOutcome",
    "Survival",
]
