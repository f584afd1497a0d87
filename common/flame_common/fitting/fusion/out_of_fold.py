"""Settling the delivered model on the folds' predictions.

Those cover five times as many rows as its validation rows do, and none of them chose a stopping
round. The delivered model scores no patient, so its figures are not flattered. A request that
carries a model with its folds is answered from those predictions.
"""

from typing import Any

import numpy as np

from flame_common.data.outcomes import Calibration, Survival
from flame_common.fitting.fusion import with_decisions
from flame_common.fitting.fusion.scores import fit_offsets, with_margin
from flame_common.fitting.fusion.weights import choose_weights
from flame_common.members.base import Task
from flame_common.members.registry import MEMBERS
from flame_common.model import Model


def averaged_over_folds(task: Task, model: Model) -> Model:
    """Where a member gains by it, the mean of its own fit and the folds' takes its place."""
    files, calibrations = dict(model.members), dict(model.manifest.calibrations)
    fits = [*model.folds, model]
    for name in model.members:
        if file := MEMBERS[name].averaged(task, [fit.members[name] for fit in fits]):
            files[name] = file
            if name in calibrations:
                own = [fit.manifest.calibrations[name] for fit in fits]
                calibrations[name] = Calibration.mean_of(own)
    return Model(model.manifest, files, model.folds).with_manifest(calibrations=calibrations)


def settle(task: Task, model: Model) -> tuple[Model, dict[str, Any]]:
    """With new weights, decisions, and baseline or interval, and the record of how it got them."""
    record: dict[str, Any] = {}
    if len(model.members) > 1:
        counts = np.sum([fold["test"] for fold in task.fold_rows], axis=0).tolist()
        weights, record = choose_weights(task.ask, model, task.study, 0, task.sites, counts)
        model, record["out_of_fold"] = model.with_manifest(weights=weights), True
    if isinstance(outcome := task.schema.outcome, Survival):
        # A member ranks the rows that it learnt from too well, so its high risks leave the risk
        # sets early, and a baseline fitted to them is too high for new patients.
        shifts = fit_offsets(task, model, dict.fromkeys(model.members, outcome.uncalibrated))
        own = model.manifest.calibrations
        shifted = {name: own[name].then(shifts[name]) for name in shifts}
        model = model.with_manifest(calibrations=shifted)
    if task.schema.decided_classes:
        model, record["decision"] = with_decisions(task, model)
    return with_margin(task, model), record
