"""How a model's members do on a site's validation rows or out of fold, alone and together."""

from collections.abc import Iterable

import numpy as np

from flame_client.answers.predictions import by_member
from flame_client.answers.registry import answer
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.fusion import Calibrate, Decide, FusionRequest, Sweep
from flame_common.computations.outcomes import CountMisses
from flame_common.data.splits import Part
from flame_common.fitting.fusion.answers import answer_fusion
from flame_common.model import Model
from flame_common.protocol.requests import Answer


def out_of_fold(model: Model, session: Session) -> list[tuple[Model, Rows]]:
    """Each fold's model and test rows, with no more of a patient's than the noise allows for."""
    folds = zip(model.folds, session.scored_rows.folds, strict=True)
    return [(own, rows.within(session.setup.scope)) for own, rows in folds]


def added(answers: Iterable[Answer]) -> Answer:
    listed = list(answers)
    return {name: sum(np.asarray(own[name]) for own in listed) for name in listed[0]}


def on_rows(rows: Rows, request: FusionRequest) -> Answer:
    members = by_member(Model.carried_by(request), rows)
    return answer_fusion(request, members, rows.labels, rows.values)


@answer.register
def _on_validation_rows(
    request: Calibrate | Sweep | Decide | CountMisses, session: Session
) -> Answer:
    model = Model.carried_by(request)
    if not model.folds:
        return on_rows(session.rows(Part.VALIDATION), request)
    return added(
        answer_fusion(request, by_member(own, rows), rows.labels, rows.values)
        for own, rows in out_of_fold(model, session)
    )
