"""Requests about a finished model, on the sites' test rows."""

import math
from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from flame_common.model import Member
from flame_common.requests import ModelRequest, SumRequest
from flame_common.schema import Schema
from flame_common.scores import SCORE_BINS
from flame_common.splits import Part
from flame_common.sums import COUNT, REAL, Summand


class Score(ModelRequest, SumRequest):
    """Test results of each of `members`, then of the fused model."""

    message_type: ClassVar[str] = "evaluate"
    part: ClassVar[Part] = Part.TEST

    members: tuple[Member, ...]
    n_bins: int = Field(SCORE_BINS, ge=2, le=SCORE_BINS)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes, n_models = len(schema.classes), len(self.members) + 1
        counts = REAL if self.noise else COUNT
        return {
            "confusion": Summand(counts, (n_models, n_classes, n_classes)),
            "histograms": Summand(counts, (n_models, n_classes, 2, self.n_bins)),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt((len(self.members) + 1) * (1 + len(schema.classes)))
