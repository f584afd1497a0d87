"""Requests about visit histories, and to the hospitals that are held out of training."""

from collections.abc import Mapping

import numpy as np

from flame_common.data.histories.outcomes import ConversionStatus
from flame_common.data.schema import Schema
from flame_common.protocol.requests import PlainRequest, SumRequest
from flame_common.protocol.sums import Summand, cells, exact

# Coarse, so that the longest history is not named.
LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
SPANS = 2.0 ** np.arange(-12, 20)  # years


class Outcomes(PlainRequest, SumRequest):
    """Patients by the `ConversionStatus` of a conversion study, those left out included."""

    discloses = "counts of converted, stable and censored patients"
    held_out_may_answer = True

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"patients": exact((len(ConversionStatus),))}


class FollowUp(PlainRequest, SumRequest):
    """Training patients with more visits than each of `LENGTHS`, and by the nearest of `SPANS`."""

    discloses = "noisy counts of patients by the length of their history"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"longer": cells((len(LENGTHS),)), "spans": cells((len(SPANS),))}


class CanScore(PlainRequest):
    """Could you score a model of this study, as a held-out site? Answered with a `Receipt`."""

    discloses = "that the site can score the model"
    held_out_may_answer = True
