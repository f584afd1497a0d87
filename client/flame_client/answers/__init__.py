"""How a site works out its answer to each request. Nothing here sends anything."""

from flame_client.answers import predictions, statistics
from flame_client.site import Session
from flame_common import requests
from flame_common.requests import Answer, SumRequest


def summands(session: Session, request: SumRequest) -> Answer:
    match request:
        case requests.Census():
            return statistics.census(session)
        case requests.Spread():
            return statistics.spread(session, request)
        case requests.CountBelow():
            return statistics.count_below(session, request)
        case requests.Sweep():
            return predictions.sweep(session, request)
        case requests.Score():
            return predictions.score(session, request)

    # A SuperNode starts a process for each request, and torch takes a second to import.
    from flame_client.answers import training

    match request:
        case requests.Train():
            return training.train_round(session, request)
        case requests.Validate():
            return training.validate(session, request)
    raise NotImplementedError(type(request))
