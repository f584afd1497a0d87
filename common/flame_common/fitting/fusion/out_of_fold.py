"""Settling the delivered model of a time or a number on the folds' predictions.

Those cover five times as many rows as its validation rows do, and none of them chose a stopping
round. The delivered model scores no patient, so its figures are not flattered. A request that
carries a model with its folds is answered from those predictions.
"""

from typing import Any

import numpy as np

from flame_common.data.outcomes import Survival
from flame_common.fitting.fusion.scores import fit_offsets, with_margin
from flame_common.fitting.fusion.weights import choose_weights
from flame_common.members.base import Task
from flame_common.model import Model


def settle(task: Task, model: Model) -> tuple[Model, dict[str, Any]]:
    """The model with new weights and a new baseline or interval, and the record of its weights."""
    record: dict[str, Any] = {}

    def changed(**changes: Any) -> Model:
        new = model.with_manifest(**changes)
        new.folds = model.folds
        return new

    if len(model.members) > 1:
        counts = np.sum([fold["test"] for fold in task.fold_rows], axis=0).tolist()
        weights, record = choose_weights(task.ask, model, task.study, 0, task.sites, counts)
        model, record["out_of_fold"] = changed(weights=weights), True
    if isinstance(outcome := task.schema.outcome, Survival):
        # A member ranks the rows that it learnt from too well, so its high risks leave the risk
        # sets early, and a baseline fitted to them is too high for new patients.
        shifts = fit_offsets(task, model, dict.fromkeys(model.members, outcome.uncalibrated))
        own = model.manifest.calibrations
        model = changed(calibrations={name: own[name].then(shifts[name]) for name in shifts})
    return with_margin(task, model), record
