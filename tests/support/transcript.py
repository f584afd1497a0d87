"""Recording all that a coordinator learns from a study's sums."""

from dataclasses import dataclass

import pytest

from flame_common.computations.together import Together, own_part
from flame_common.protocol.requests import Setup, SumRequest
from flame_common.protocol.sums import Totals
from flame_server.federation.federation import Federation


@dataclass(eq=False)
class Seen:
    request: SumRequest
    setup: Setup
    totals: Totals
    sites: int
    model: int | None = None  # under cross-validation


def record(study):
    """Call `study`, and return its result with every total that it revealed."""
    seen, original = [], Federation.total

    def total(federation, request, replies):
        totals = original(federation, request, replies)
        arrays = {name: array.copy() for name, array in request.arrays.items()}
        kept = {name: values.copy() for name, values in totals.items()}
        asked = request.model_copy(update={"arrays": arrays})
        for model, own in asked.requests.items() if type(asked) is Together else [(None, asked)]:
            found = kept if model is None else own_part(model, kept)
            seen.append(Seen(own, federation.setup, found, federation.answered, model))
        return totals

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Federation, "total", total)
        return study(), seen


def of_kind(seen, kind):
    return [each for each in seen if type(each.request) is kind]
