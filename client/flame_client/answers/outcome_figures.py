"""How a finished model of a time or a number does on a site's test rows, as sums."""

from flame_client.answers.predictions import by_member, scorers
from flame_client.answers.registry import answer
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.outcome_figures import OfOutcome
from flame_common.model import Model
from flame_common.protocol.requests import Answer
from flame_common.scoring.outcomes.rows import PredictedRows


@answer.register
def _score(request: OfOutcome, session: Session) -> Answer:
    model = Model.carried_by(request)
    return predicted_rows(session.scored_rows, model, request.members).answer(request)


def predicted_rows(rows: Rows, model: Model, members: tuple[str, ...] = ()) -> PredictedRows:
    by_fold = [(own, by_member(own, fold)) for own, fold in scorers(model, rows)]
    return PredictedRows.of(members, by_fold, rows.observed, rows.patients, rows.most_weight)
