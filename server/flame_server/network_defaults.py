"""The training settings that a study leaves unset, from its model and the size of its cohort."""

import math

from flame_common.study.network import NetworkSettings, TrainingSettings

_SMALL_COHORT = 4000  # training rows; the model's own settings were chosen on tables under this
_STEPS_IN_AN_EPOCH = 256
_LARGEST_BATCH = 1024
_FEWEST_ROUNDS = 15
_LEAST_PATIENCE = 4


def resolve_network(settings: NetworkSettings, training_rows: int) -> TrainingSettings:
    """A round over many rows learns more and is judged with less noise, so fewer are needed."""
    brevity = min(1.0, math.sqrt(_SMALL_COHORT / max(training_rows, 1)))
    batch_size = 2 ** round(math.log2(max(training_rows / _STEPS_IN_AN_EPOCH, 1)))
    defaults = {
        "rounds": max(_FEWEST_ROUNDS, round(100 * brevity)),
        "local_epochs": max(1, round(3 * brevity)),
        "batch_size": max(32, min(batch_size, _LARGEST_BATCH)),
        "patience": max(_LEAST_PATIENCE, round(20 * brevity)),
        "learning_rate": 0.01,
    }
    return TrainingSettings(**defaults | settings.model_dump(exclude_none=True))
