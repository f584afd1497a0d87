"""The training settings that a study leaves unset, from its model and the size of its cohort."""

import math

from flame_common.members.base import Task
from flame_common.study.file import update
from flame_common.study.network import NetworkSettings, TrainingSettings
from flame_common.study.network_catalogue import recipe_of

_SMALL_COHORT = 4000  # training rows; the model's own settings were chosen on tables under this
_STEPS_IN_AN_EPOCH = 256
_LARGEST_BATCH = 1024
_FEWEST_ROUNDS = 15
_LEAST_PATIENCE = 4


def resolve_network(settings: NetworkSettings, training_rows: int) -> TrainingSettings:
    """A round over many rows learns more and is judged with less noise, so fewer are needed."""
    brevity = min(1.0, math.sqrt(_SMALL_COHORT / max(training_rows, 1)))
    batch_size = 2 ** round(math.log2(max(training_rows / _STEPS_IN_AN_EPOCH, 1)))
    recipe = recipe_of(settings.model)
    optimiser = settings.optimiser or (recipe.optimiser if settings.allows_adam else "sgd")
    defaults = {
        "dropout": recipe.dropout,
        "optimiser": optimiser,
        "score": recipe.score,
        "class_weights": recipe.class_weights,
        "learning_rate": recipe.adam_rate if optimiser == "adam" else recipe.sgd_rate,
        "rounds": max(_FEWEST_ROUNDS, round(recipe.rounds * brevity)),
        "local_epochs": max(1, round(recipe.local_epochs * brevity)),
        "batch_size": max(recipe.batch_size, min(batch_size, _LARGEST_BATCH)),
        "patience": max(_LEAST_PATIENCE, round(recipe.patience * brevity)),
    }
    return TrainingSettings(**defaults | settings.model_dump(exclude_none=True))


def settings_for(task: Task) -> TrainingSettings:
    rows = sum(task.whole.rows["train"])
    given, outcome = task.study.network, task.schema.outcome
    usual = resolve_network(given, rows)
    for_outcome = {
        "dropout": (usual.dropout or 0.0) * outcome.dropout_share,
        "rounds": usual.rounds * outcome.persistence,
        "patience": usual.patience * outcome.persistence,
        "learning_rate": usual.learning_rate * (outcome.pace if usual.optimiser == "sgd" else 1),
    }
    return update(usual, **{k: v for k, v in for_outcome.items() if getattr(given, k) is None})
