"""Calibrating each member on validation rows: temperature scaling, with an offset for each class.

A sum gives the log loss on a grid of slopes, and at each slope a Newton step for the offsets. One
is enough, unless a member's offsets are far out.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import Calibrate
from flame_common.data.manifest import Calibration
from flame_common.data.schema import Schema
from flame_common.fitting.fusion import constants
from flame_common.members.registry import MEMBERS
from flame_common.model import Model
from flame_common.protocol.requests import Ask
from flame_common.study import Study

# A member that ranks the wrong way round is flattened, never reversed.
_SLOPES = np.geomspace(1 / 16, 4, 49)
_NEARLY_FLAT = 1 / 4
_MOST_SUMS = 4
_LAST_STEP = 0.3  # in logits: one so short lands close enough to need no further sum


def _prior(member: str, study: Study, schema: Schema) -> tuple[float, float]:
    is_plain = study.trees.mode == "federated" if member == "trees" else member != "network"
    # Values that were drawn at random in training make a member timid with those that are known.
    is_plain = is_plain and not any(feature.is_drawn for feature in schema.features)
    if is_plain and not MEMBERS[member].is_class_balanced(study):
        return constants.TIGHT_PRIOR
    return constants.LOOSE_PRIOR


def _offsets(member: str, study: Study, counts: Sequence[int], slope: float) -> NDArray[np.float64]:
    """Those that replace the class shares which the member learnt with the true ones."""
    log_shares = np.log(np.maximum(counts, 0.5))
    log_shares -= log_shares.mean()
    return log_shares if MEMBERS[member].is_class_balanced(study) else (1 - slope) * log_shares


def undo_class_weights(model: Model, study: Study, counts: Sequence[int]) -> dict[str, Calibration]:
    """All that can be done without validation rows."""
    return {
        member: Calibration(slope=1, offsets=tuple(_offsets(member, study, counts, 1)))
        for member in model.members
    }


def calibrate(
    ask: Ask, model: Model, study: Study, counts: Sequence[int]
) -> dict[str, Calibration]:
    members = tuple(model.members)
    deviations = np.array([_prior(member, study, model.manifest.inputs) for member in members])
    slope_penalty = ((_SLOPES - 1) / deviations[:, :1]) ** 2 / 2
    precision = deviations[:, 1, None, None] ** -2
    # By member, slope and class.
    start = np.array([[_offsets(name, study, counts, s) for s in _SLOPES] for name in members])
    offsets = start
    for _ in range(_MOST_SUMS):
        candidates = np.insert(offsets, 0, _SLOPES, axis=2).tolist()
        totals = ask(Calibrate.carrying(model, members=members, candidates=candidates))
        moved = offsets - start
        loss = totals["loss"] + slope_penalty + (precision * moved**2).sum(axis=2) / 2
        gradient = totals["gradient"] + precision * moved
        hessian = totals["hessian"] + precision[..., None] * np.eye(len(counts))
        step = np.linalg.solve(hessian, -gradient[..., None])[..., 0]
        # A trust region: from probabilities near 0 or 1, a full step overshoots by far.
        step /= np.maximum(np.abs(step).max(axis=2, keepdims=True), 1)
        loss += (step * (gradient + (hessian @ step[..., None])[..., 0] / 2)).sum(axis=2)
        offsets = offsets + step
        best = np.arange(len(members)), loss.argmin(axis=1)
        if np.abs(step[best]).max() < _LAST_STEP:
            break
    # Where the rows ask for no slope at all and have nearly overcome the prior, it yields.
    is_reversed = ((loss - slope_penalty).argmin(axis=1) == 0) & (_SLOPES[best[1]] < _NEARLY_FLAT)
    best = best[0], np.where(is_reversed, 0, best[1])
    return {
        member: Calibration(slope=slope, offsets=tuple(own))
        for member, slope, own in zip(members, _SLOPES[best[1]], offsets[best], strict=True)
    }
