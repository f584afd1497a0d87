"""What a site that is held out of training will do: score the finished model, and no more."""

from flame_client.site import Session
from flame_common.evaluation_requests import Score
from flame_common.history_requests import CanScore, Outcomes
from flame_common.refusals import Reason, RefusalError
from flame_common.requests import Deliver, MakeOffer, Request, Unmask

_SCORING = (CanScore, MakeOffer, Score, Outcomes, Unmask, Deliver)


def check_role(name: str, session: Session, request: Request) -> None:
    split = session.setup.cohort.split
    if not split.concerns(name) or (split.only_scores and not isinstance(request, _SCORING)):
        detail = f"A {type(request).__name__} request does not fit this site's part in the study."
        raise RefusalError(Reason.REQUEST, detail)
    if isinstance(request, CanScore) and session.setup.inputs.classes:
        session.check_scorable()
