"""The request behind a study's global feature importance."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from flame_common.explanation.visits import players
from flame_common.requests import ModelRequest, SumRequest
from flame_common.schema import Schema
from flame_common.sums import COUNT, REAL, Summand

EFFORT = 0.25  # the patients' sampling errors largely cancel in a mean


class Importance(ModelRequest, SumRequest):
    """Each column's absolute SHAP values, summed over a `share` of the training rows.

    It names no `part`, so a site refuses it in a study with `privacy.epsilon`.
    """

    message_type: ClassVar[str] = "evaluate"

    share: float = Field(gt=0, le=1)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"rows": Summand(COUNT), "absolute": Summand(REAL, (len(players(schema)),))}
