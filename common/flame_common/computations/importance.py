"""The request behind a study's global feature importance."""

from collections.abc import Mapping

from pydantic import Field

from flame_common.data.schema import Schema
from flame_common.protocol.requests import ModelRequest, SumRequest
from flame_common.protocol.sums import Summand, pooled

EFFORT = 0.25  # the patients' sampling errors largely cancel in a mean


class Importance(ModelRequest, SumRequest):
    """Each column's absolute SHAP values, summed over a `share` of the training rows.

    It names no `part`, so a site refuses it in a study with `privacy.epsilon`.
    """

    discloses = "noisy totals of how much each column moves the predictions"
    message_type = "evaluate"

    share: float = Field(gt=0, le=1)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"rows": pooled(), "absolute": pooled((len(schema.source_columns),))}
