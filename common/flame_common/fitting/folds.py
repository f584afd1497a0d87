"""Cross-validation: a task for each fold, and one for the delivered model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from flame_common.fitting.in_step import InStep
from flame_common.members.base import Task
from flame_common.model import Model

T = TypeVar("T")


class Fits:
    """A study's `tasks`, with the delivered model's last. With one split it is the only one."""

    def __init__(self, task: Task) -> None:
        self.tasks, self._in_step = [task], InStep(task.ask)
        if task.fold_rows:
            folds = [replace(task, rows=rows, say=lambda text: None) for rows in task.fold_rows]
            self.tasks = [
                replace(each, ask=self._in_step.ask_for(model), parent=task, fold_rows=())
                for model, each in enumerate([*folds, task])
            ]

    def run(self, steps: Mapping[int, Callable[[], T]]) -> dict[int, T]:
        """Take a step of each of these models, in the same sums."""
        if len(self.tasks) > 1 and steps:
            return self._in_step.run(steps)
        return {model: step() for model, step in steps.items()}


def as_if_stratified(model: Model, task: Task) -> Model:
    """Give a fold's model the class shares of the whole cohort.

    Folds that are drawn by id differ in those. One with many cases leaves its model few, and is
    scored low, which takes a useless model's pooled AUC well under one half.
    """
    if task.setup.scope.fold_sites:  # hospitals truly differ, and that is what is to be found
        return model
    learnt = np.add(task.rows["train"], task.rows["validation"]) + 0.5
    shift = task.schema.outcome.shift_between(learnt, learnt + task.rows["test"])
    calibrations = {
        member: own.model_copy(update={"offsets": tuple(own.offsets + shift)})
        for member, own in model.manifest.calibrations.items()
    }
    return model.with_manifest(calibrations=calibrations)
