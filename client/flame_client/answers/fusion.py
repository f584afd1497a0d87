"""How a model's members do on a site's validation rows, alone and together."""

import numpy as np

from flame_client.answers.predictions import by_member, scorers
from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
from flame_common.computations.fusion import Calibrate, Decide, FusionRequest, Sweep
from flame_common.computations.outcomes import CountMisses
from flame_common.data.splits import Part
from flame_common.fitting.fusion.answers import ByMember, answer_fusion
from flame_common.model import Model
from flame_common.protocol.requests import Answer


def _judged(model: Model, session: Session) -> tuple[Rows, ByMember]:
    """The validation rows, or out of fold every row, and each member's predictions for them."""
    if not (model.folds and model.manifest.inputs.scored):
        return (rows := session.rows(Part.VALIDATION)), by_member(model, rows)
    folds = [by_member(*each) for each in scorers(model, session.scored_rows)]
    none = np.zeros((0, len(model.manifest.inputs.outcome.names)))
    members = {name: np.vstack([none, *(own[name] for own in folds)]) for name in model.members}
    return session.scored_rows, members


def on_rows(rows: Rows, request: FusionRequest) -> Answer:
    members = by_member(Model.carried_by(request), rows)
    return answer_fusion(request, members, rows.labels, rows.values)


@answer.register
def _on_validation_rows(
    request: Calibrate | Sweep | Decide | CountMisses, session: Session
) -> Answer:
    rows, members = _judged(Model.carried_by(request), session)
    return answer_fusion(request, members, rows.labels, rows.values)
