"""The answers for several models in one sum."""

from flame_client import answers
from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.together import Together, prefixed
from flame_common.protocol.requests import Answer


@answer.register
def together(request: Together, session: Session) -> Answer:
    asked = request.requests.items()
    return prefixed({n: answers.summands(each, session.for_model(n)) for n, each in asked})
