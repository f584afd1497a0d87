"""Calibrating members that give scores, and sizing the interval about a predicted number.

Validation rows choose each member's slope. Its offsets, which are the baseline hazard or the mean,
need more rows than those, and are fitted to all that it learnt from.
"""

from collections.abc import Mapping

import numpy as np

from flame_common.computations.outcomes import (
    MARGINS,
    MAX_CALIBRATED_LOSS,
    Baseline,
    CountMisses,
    SlopeLosses,
)
from flame_common.data.outcomes import Continuous, ScoredOutcome
from flame_common.data.outcomes.base import Calibration, Floats
from flame_common.data.outcomes.continuous import COVERAGE
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.numerics.scores import softmax
from flame_common.protocol.sums import pooled

_SLOPES_TRIED, _SLOPES_WEIGHED, _DEGREE = 9, 200, 4
_MOST_SUMS, _LONGEST_STEP, _LAST_STEP = 5, 1.5, 0.25
# A weak prior: an interval with no event, or with nobody at risk, keeps a finite offset.
_PRECISION = 0.1
_EVENTS_A_WEIGHT = 10

Calibrations = dict[str, Calibration]


def calibrate_scores(task: Task, model: Model, outcome: ScoredOutcome) -> Calibrations:
    members = tuple(model.members)
    if not (task.study.fusion.calibrate and task.can_validate):
        return fit_offsets(task, model, dict.fromkeys(members, outcome.uncalibrated))
    tried = np.linspace(*outcome.slopes, _SLOPES_TRIED)
    slopes = np.tile(tried, (len(members), 1))
    offsets = _newton(task, model, slopes, np.zeros((*slopes.shape, outcome.n_offsets)))
    candidates = dict(zip(members, _each(slopes, offsets), strict=True))
    request = SlopeLosses.carrying(model, members=members, candidates=list(candidates.values()))
    weighed, calibrations = np.geomspace(*outcome.slopes, _SLOPES_WEIGHED), {}
    noise = task.setup.noise(pooled(bound=MAX_CALIBRATED_LOSS))
    for member, losses, own in zip(members, task.ask(request)["loss"], offsets, strict=True):
        dispersion = outcome.dispersion(losses.min() / sum(task.rows["validation"]))
        if member == "linear":
            losses = losses + _training_losses(task, model, candidates[member], dispersion)
        # The posterior mean, with the noisy losses smoothed.
        smooth = np.polyval(np.polyfit(tried, losses, _DEGREE), weighed)
        prior = (np.log(weighed) / outcome.slope_prior) ** 2 / 2
        slope = float(softmax(-smooth / np.hypot(dispersion, noise / 2) - prior) @ weighed)
        between = tuple(float(np.interp(slope, tried, each)) for each in own.T)
        calibrations[member] = Calibration(slope=slope, offsets=between)
    return calibrations


def _training_losses(
    task: Task, model: Model, candidates: list[Calibration], dispersion: float
) -> Floats:
    """A regression with few weights may be judged on its own rows too, since its optimism there
    is known: a unit of log-likelihood for each weight (van Houwelingen and le Cessie 1990)."""
    weights = len(task.schema.input_names) * task.schema.outcome.n_scores
    counts = task.class_counts()
    if sum(counts[1:] or counts) < _EVENTS_A_WEIGHT * weights * task.setup.scope.rows_a_patient:
        return np.zeros(len(candidates))
    request = SlopeLosses.carrying(
        model, members=["linear"], candidates=[candidates], on_training=True
    )
    optimism = dispersion * weights * np.array([each.slope for each in candidates])
    return np.asarray(task.ask(request)["loss"][0] + optimism)


def fit_offsets(
    task: Task, model: Model, start: Mapping[str, Calibration], *, refit: bool = False
) -> Calibrations:
    """The same slopes, with the offsets at which as much is expected as was observed."""
    slopes = np.array([[start[member].slope] for member in model.members])
    offsets = np.array([[start[member].offsets] for member in model.members])
    found = _each(slopes, _newton(task, model, slopes, offsets, refit=refit))
    return {member: own[0] for member, own in zip(model.members, found, strict=True)}


def _newton(
    task: Task, model: Model, slopes: Floats, offsets: Floats, *, refit: bool = False
) -> Floats:
    """`slopes` are by member and candidate, and `offsets` have a further axis."""
    members, noise = tuple(model.members), task.setup.cell_noise
    for _ in range(_MOST_SUMS):
        candidates = _each(slopes, offsets)
        totals = task.ask(
            Baseline.carrying(model, members=members, candidates=candidates, refit=refit)
        )
        derivative = np.maximum(totals["derivative"], 2 * noise) + _PRECISION
        step = (totals["excess"] + _PRECISION * offsets) / derivative
        offsets = offsets - step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        if (np.abs(step) < _LAST_STEP + 4 * noise / derivative).all():
            break
    return offsets


def _each(slopes: Floats, offsets: Floats) -> list[list[Calibration]]:
    return [
        [Calibration(slope=s, offsets=o) for s, o in zip(*own, strict=True)]
        for own in zip(slopes.tolist(), offsets.tolist(), strict=True)
    ]


def with_margin(task: Task, model: Model) -> Model:
    if not isinstance(task.schema.outcome, Continuous):
        return model
    return model.with_manifest(margin=_margin(task, model))


def _margin(task: Task, model: Model) -> float:
    """Half the interval's width, by split conformal prediction (Lei et al. 2018)."""
    misses = task.ask(CountMisses.carrying(model))["misses"]
    judged = [fold["test"] for fold in task.fold_rows] if model.folds else task.rows["validation"]
    allowed = max((1 - COVERAGE) * (np.sum(judged) + 1) - 0.5, 0.5)
    # Noise can make a count look low enough too soon. But true misses only fall as the margin
    # widens, so their cumulative excess peaks where they become few enough.
    at = min(int(np.cumsum([0, *(misses - allowed)]).argmax()), len(MARGINS) - 1)
    return float(MARGINS[max(at - 1, 0) : at + 1].mean() * task.schema.outcome.unit)
