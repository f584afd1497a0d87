"""Calibrating each member on validation rows, by Newton's method on a slope and class offsets."""

from collections.abc import Sequence

import numpy as np

from flame_common.computations.fusion import Calibrate, slope_unit
from flame_common.data.manifest import Calibration
from flame_common.members.registry import MEMBERS
from flame_common.model import Model
from flame_common.protocol.requests import Ask
from flame_common.study import Study

_SUMS = 4
_FIRST_SCALES = (1.0, 0.3, 0.5, 0.7, 1.4)
_STEP_SIZES = (0.0, 0.25, 0.5, 1.0, 1.5)
# Deviations of a Gaussian prior about the start, for the slope and for an offset. A member that was
# fitted and stopped by plain log loss is nearly calibrated, and a few rows would only add noise.
_LOOSE, _TIGHT = (0.3, 0.2), (0.15, 0.03)
LEAST_SLOPE = 0.05  # a member that ranks at chance is flattened, never reversed


def _prior(member: str, study: Study) -> tuple[float, float]:
    is_plain = member == "linear" or (member == "trees" and study.trees.mode == "federated")
    return _TIGHT if is_plain and not MEMBERS[member].is_class_balanced(study) else _LOOSE


def undo_class_weights(
    members: list[str], study: Study, class_counts: Sequence[int]
) -> dict[str, Calibration]:
    """A member trained on balanced classes is off by their true odds, which are known."""
    odds = np.log(np.maximum(class_counts, 0.5))
    return {
        member: Calibration(
            slope=1, offsets=tuple((odds - odds.mean()) * MEMBERS[member].is_class_balanced(study))
        )
        for member in members
    }


def calibrate(
    ask: Ask, model: Model, study: Study, starts: dict[str, Calibration]
) -> dict[str, Calibration]:
    start = np.array([[each.slope, *each.offsets] for each in starts.values()])
    size = start.shape[1]
    precision = np.repeat([_prior(member, study) for member in starts], [1, size - 1], axis=1) ** -2
    curvature = precision[..., None] * np.eye(size)
    candidates = start[:, None].repeat(len(_FIRST_SCALES), axis=1)
    candidates[..., 0] *= _FIRST_SCALES
    for _ in range(_SUMS):
        totals = ask(
            Calibrate.carrying(model, members=tuple(starts), candidates=candidates.tolist())
        )
        moved = candidates - start[:, None]
        losses = totals["loss"] + (moved @ curvature * moved).sum(axis=2) / 2
        best = np.arange(len(start)), losses.argmin(axis=1)
        found, units = candidates[best], np.ones_like(start)
        units[:, 0] = [slope_unit(slope) for slope in found[:, 0]]
        gradient = totals["gradient"][best] / units + precision * moved[best]
        hessian = totals["hessian"][best] / units[:, None] / units[..., None] + curvature
        step = np.linalg.solve(hessian, -gradient[..., None])
        candidates = found[:, None] + np.array(_STEP_SIZES)[:, None] * step.mT
        candidates[..., 0] = np.maximum(candidates[..., 0], LEAST_SLOPE)
    return {
        member: Calibration(slope=slope, offsets=tuple(offsets))
        for member, (slope, *offsets) in zip(starts, found, strict=True)
    }
