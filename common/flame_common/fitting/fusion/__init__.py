"""From trained members to one model: calibrations, members' weights, and decision weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flame_common.fitting.fusion.calibration import calibrate, undo_class_weights
from flame_common.fitting.fusion.decisions import choose_decisions
from flame_common.fitting.fusion.scores import calibrate_scores, with_margin
from flame_common.fitting.fusion.weights import choose_weights
from flame_common.members.base import Task
from flame_common.model import Model


def fuse(task: Task, model: Model) -> tuple[Model, dict[str, Any]]:
    """Return the fused model, and a record of how it was chosen.

    Under ε the validation rows' whole budget goes to the weights.
    """
    ask, study, noise = task.ask, task.study, task.epsilon_noise
    counts, can_validate = task.class_counts(), task.can_validate
    if scored := task.schema.scored:
        # The weights go by errors in units of the interval, so it is found before them and after.
        calibrations = calibrate_scores(task, model, scored)
        model = with_margin(task, model.with_manifest(calibrations=calibrations))
    elif study.fusion.calibrate:
        if can_validate:
            calibrations = calibrate(ask, model, study, counts)
        else:
            calibrations = undo_class_weights(model, study, counts)
        model = model.with_manifest(calibrations=calibrations)
    record: dict[str, Any] = {}
    if len(model.members) > 1 and not (can_validate or noise):
        record = {"reason": "there are no validation rows to choose on"}
    elif len(model.members) > 1:
        validation = task.rows.get("validation", ())
        weights, record = choose_weights(ask, model, study, noise, task.sites, validation)
        model = model.with_manifest(weights=weights)
    if not task.schema.decided_classes:
        return with_margin(task, model) if "sweep" in record else model, record
    model, record["decision"] = with_decisions(task, model)
    return model, record


def with_decisions(task: Task, model: Model) -> tuple[Model, dict[str, Any]]:
    ask = task.ask if task.can_validate or model.folds else None
    decisions, record = choose_decisions(ask, model, task.study, _class_sizes(task))
    return model.with_manifest(decision_weights=decisions), record


def _class_sizes(task: Task) -> Sequence[float]:
    """Of a conversion study, their shares by the cohort's life table."""
    if not (outcome := task.schema.scored):
        return task.class_counts()
    risks = outcome.predictions(np.zeros((1, outcome.n_scores)), None)
    return list(task.schema.by_class(risks)[0])
