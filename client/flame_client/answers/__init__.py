"""How a site works out its answer to each request. Nothing here sends anything."""

from flame_client.answers import (
    evaluation,
    fusion,
    histories,
    importance,
    linear,
    statistics,
    trees,
)
from flame_client.site import Session
from flame_common import requests
from flame_common.evaluation_requests import Score
from flame_common.fusion_requests import Calibrate, Decide, Sweep
from flame_common.history_requests import FollowUp, Outcomes
from flame_common.importance_request import Importance
from flame_common.linear_fitting import LinearLoss
from flame_common.requests import Answer, SumRequest
from flame_common.splits import Part
from flame_common.trees.requests import CountBins, Grow


def summands(session: Session, request: SumRequest, min_patients: int) -> Answer:
    match request:
        case requests.Census():
            return statistics.census(session, min_patients)
        case requests.Spread():
            return statistics.spread(session, request, min_patients)
        case requests.CountBelow():
            return statistics.count_below(session, request, min_patients)
        case Outcomes():
            return histories.outcomes(session)
        case FollowUp():
            return histories.follow_up(session)
        case CountBins():
            return trees.count_bins(session, request)
        case Grow():
            return trees.grow(session, request)
        case LinearLoss():
            return linear.linear_loss(session, request)
        case Calibrate() | Sweep() | Decide():
            return fusion.answer(session.rows(Part.VALIDATION), request)
        case Importance():
            return importance.importance(session.rows(Part.TRAIN), request)
        case Score():
            return evaluation.score(session.rows(Part.TEST), request, min_patients)

    # A SuperNode starts a process for each request, and torch takes a second to import.
    from flame_client.answers import training

    return training.summands(session, request)
