"""A site's totals of its times or numbers, and of a model's errors in them."""

import numpy as np

from flame_client.answers.fusion import added, out_of_fold
from flame_client.answers.predictions import outputs_by_member
from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.outcomes import (
    Baseline,
    CountTargets,
    LifeTable,
    SlopeLosses,
    TargetMoments,
)
from flame_common.data.outcomes import Survival
from flame_common.data.splits import Part
from flame_common.fitting.fusion.answers import answer_baseline, answer_slopes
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


@answer.register
def baseline(request: Baseline, session: Session) -> Answer:
    model = Model.carried_by(request)
    if not model.folds:
        rows = session.training_rows(request.refit)
        return answer_baseline(request, outputs_by_member(model, rows), rows.observed)
    return added(
        answer_baseline(request, outputs_by_member(own, rows), rows.observed, own)
        for own, rows in out_of_fold(model, session)
    )


@answer.register
def slope_losses(request: SlopeLosses, session: Session) -> Answer:
    rows = session.rows(Part.TRAIN if request.on_training else Part.VALIDATION)
    return answer_slopes(request, outputs_by_member(Model.carried_by(request), rows), rows.observed)
