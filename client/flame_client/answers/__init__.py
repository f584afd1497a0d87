"""How a site works out its answer to each request. Nothing here sends anything."""

from importlib import import_module

from flame_client.answers import (  # noqa: F401  (each registers its answers)
    evaluation,
    fusion,
    histories,
    importance,
    labels,
    linear,
    statistics,
    subgroups,
    trees,
)
from flame_client.answers.registry import answer
from flame_client.site import Session
from flame_common.requests import Answer, SumRequest


def summands(request: SumRequest, session: Session) -> Answer:
    if type(request) not in answer.registry:
        # A SuperNode starts a process for each request, and torch takes a second to import.
        import_module("flame_client.answers.training")
    return answer(request, session)
