"""A site's totals of its times or numbers, and of a model's errors in them."""

from collections.abc import Iterator

import numpy as np

from flame_client.answers.predictions import by_member, outputs_by_member
from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
from flame_common.computations.outcomes import (
    MARGINS,
    MAX_CALIBRATED_LOSS,
    Baseline,
    CalibrationRequest,
    CountMisses,
    CountTargets,
    LifeTable,
    SlopeLosses,
    TargetMoments,
)
from flame_common.data.outcomes import ScoredOutcome, Survival
from flame_common.data.outcomes.base import Calibration, Floats
from flame_common.data.splits import Part
from flame_common.model import Model
from flame_common.protocol.requests import Answer


@answer.register
def count_targets(request: CountTargets, session: Session) -> Answer:
    rows, classes = session.rows(Part.TRAIN), range(len(session.setup.inputs.classes))
    by_class = (np.sort(rows.values[rows.labels == label]) for label in classes)
    counts = [np.diff(values.searchsorted(request.arrays["edges"])) for values in by_class]
    return {"counts": np.stack(counts, axis=-1).clip(0)}


@answer.register
def life_table(request: LifeTable, session: Session) -> Answer:
    outcome = session.setup.inputs.outcome
    assert isinstance(outcome, Survival)
    leaves, at_risk = outcome.life_table(session.rows(Part.TRAIN).observed)
    return {"leaving": leaves.sum(axis=0), "at_risk": at_risk.sum(axis=0)}


@answer.register
def target_moments(request: TargetMoments, session: Session) -> Answer:
    values, (low, high) = session.rows(Part.TRAIN).values, request.ends
    distances = ((values - request.middle) / request.reach).clip(-1, 1)
    return {
        "distances": distances.sum(),
        "squares": distances @ distances,
        "beyond": np.array([(values < low).sum(), (values > high).sum()]),
    }


def _candidates(request: CalibrationRequest, rows: Rows) -> Iterator[tuple[Floats, Calibration]]:
    scores = outputs_by_member(Model.carried_by(request), rows)
    for member, candidates in zip(request.members, request.candidates, strict=True):
        yield from ((scores[member], candidate) for candidate in candidates)


@answer.register
def baseline(request: Baseline, session: Session) -> Answer:
    rows, outcome = session.training_rows(request.refit), session.setup.inputs.outcome
    assert isinstance(outcome, ScoredOutcome)
    found = np.array([outcome.excess(*each, rows.observed) for each in _candidates(request, rows)])
    return {"excess": found[:, 0], "derivative": found[:, 1]}


@answer.register
def slope_losses(request: SlopeLosses, session: Session) -> Answer:
    rows = session.rows(Part.TRAIN if request.on_training else Part.VALIDATION)
    outcome = session.setup.inputs.outcome
    assert isinstance(outcome, ScoredOutcome)
    losses = [outcome.calibrated_losses(*c, rows.observed) for c in _candidates(request, rows)]
    return {"loss": np.minimum(losses, MAX_CALIBRATED_LOSS).sum(axis=1)}


@answer.register
def count_misses(request: CountMisses, session: Session) -> Answer:
    rows, model = session.rows(Part.VALIDATION), Model.carried_by(request)
    errors = np.abs(model.fuse(by_member(model, rows)) - rows.values[:, None])
    return {"misses": (errors > MARGINS * session.setup.inputs.outcome.unit).sum(axis=0)}
