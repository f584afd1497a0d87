"""How a model's members do on a site's validation rows, alone and together."""

from flame_client.answers.predictions import by_member
from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
from flame_common.computations.fusion import Calibrate, Decide, FusionRequest, Sweep
from flame_common.data.splits import Part
from flame_common.fitting.fusion.answers import answer_fusion
from flame_common.model import Model
from flame_common.protocol.requests import Answer


def on_rows(rows: Rows, request: FusionRequest) -> Answer:
    members = by_member(Model.carried_by(request), rows)
    return answer_fusion(request, members, rows.labels, rows.values)


@answer.register
def _on_validation_rows(request: Calibrate | Sweep | Decide, session: Session) -> Answer:
    return on_rows(session.rows(Part.VALIDATION), request)
