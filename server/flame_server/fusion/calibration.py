"""Calibrating each member on validation rows, by Newton's method on a slope and class offsets."""

from collections.abc import Sequence

import numpy as np

from flame_common.fusion_requests import Calibrate
from flame_common.model import Calibration, Member, Model
from flame_common.requests import Ask
from flame_common.study import Study

_SUMS = 4
_FIRST_SCALES = (1.0, 0.3, 0.5, 0.7, 1.4)
_STEP_SIZES = (0.0, 0.25, 0.5, 1.0, 1.5)
# A Gaussian prior about the start, which a few validation rows cannot move far from.
_SLOPE_DEVIATION, _OFFSET_DEVIATION = 0.3, 0.2
_LEAST_SLOPE = 0.05  # a member that ranks at chance is flattened, never reversed


def undo_class_weights(
    members: list[Member], study: Study, class_counts: Sequence[int]
) -> dict[Member, Calibration]:
    """A member trained on balanced classes is off by their true odds, which are known."""
    prior = np.log(np.maximum(class_counts, 0.5))
    is_balanced = {
        "network": study.network.class_weights != "none",
        "trees": study.trees.mode == "federated" and study.trees.class_weights != "none",
        "linear": False,
    }
    return {
        member: Calibration(slope=1, offsets=tuple((prior - prior.mean()) * is_balanced[member]))
        for member in members
    }


def calibrate(
    ask: Ask, model: Model, starts: dict[Member, Calibration]
) -> dict[Member, Calibration]:
    start = np.array([[each.slope, *each.offsets] for each in starts.values()])
    precision = np.array([_SLOPE_DEVIATION, *[_OFFSET_DEVIATION] * (start.shape[1] - 1)]) ** -2
    candidates = start[:, None].repeat(len(_FIRST_SCALES), axis=1)
    candidates[..., 0] *= _FIRST_SCALES
    for _ in range(_SUMS):
        totals = ask(
            Calibrate.carrying(model, members=tuple(starts), candidates=candidates.tolist())
        )
        moved = candidates - start[:, None]
        best = np.arange(len(start)), (totals["loss"] + moved**2 @ precision / 2).argmin(axis=1)
        found, gradient = candidates[best], totals["gradient"][best] + precision * moved[best]
        step = np.linalg.solve(totals["hessian"][best] + np.diag(precision), -gradient[..., None])
        candidates = found[:, None] + np.array(_STEP_SIZES)[:, None] * step.mT
        candidates[..., 0] = np.maximum(candidates[..., 0], _LEAST_SLOPE)
    return {
        member: Calibration(slope=slope, offsets=tuple(offsets))
        for member, (slope, *offsets) in zip(starts, found, strict=True)
    }
