"""How a site works out its answers, module for module with `flame_common.computations`.

Nothing here sends anything.
"""

from importlib import import_module

from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.protocol.requests import Answer, SumRequest


def summands(request: SumRequest, session: Session) -> Answer:
    # Only now, since a SuperNode starts a process for each request and torch is slow to import.
    import_module(f"{__name__}.{type(request).__module__.rpartition('.')[2]}")
    return answer(request, session)
