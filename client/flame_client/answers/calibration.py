"""How well the finished model's risks agree with a site's outcomes, as sums."""

from flame_client.answers.evaluation import predictions_on
from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.calibration import CalibrationStep, RiskMoments
from flame_common.model import Model
from flame_common.protocol.requests import Answer


@answer.register
def _calibration(request: RiskMoments | CalibrationStep, session: Session) -> Answer:
    model = Model.carried_by(request)
    return predictions_on(session.scored_rows, model, request.members).answer(request)
