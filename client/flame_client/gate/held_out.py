"""What a site that is held out of training will do: score the finished model, and no more."""

from flame_common.evaluation_requests import Score
from flame_common.history_requests import CanScore, Outcomes
from flame_common.refusals import Reason, RefusalError
from flame_common.requests import Deliver, MakeOffer, Request, Unmask
from flame_common.study import Split

_SCORING = (CanScore, MakeOffer, Score, Outcomes, Unmask, Deliver)


def check_role(name: str, split: Split, request: Request) -> None:
    if not split.concerns(name) or (split.only_scores and not isinstance(request, _SCORING)):
        detail = f"A {type(request).__name__} request does not fit this site's part in the study."
        raise RefusalError(Reason.REQUEST, detail)
