"""The table from each kind of sum to the function that answers it."""

from functools import singledispatch

from flame_client.site.session import Session
from flame_common.protocol.requests import Answer, SumRequest


@singledispatch
def answer(request: SumRequest, session: Session) -> Answer:
    """A site's exact values, before the gate adds its noise."""
    raise NotImplementedError(type(request))
