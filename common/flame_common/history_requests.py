"""Requests about visit histories, and to the hospitals that are held out of training."""

from collections.abc import Mapping

from flame_common.histories.outcomes import Outcome
from flame_common.requests import Request, SumRequest
from flame_common.schema import Schema
from flame_common.sums import COUNT, REAL, Summand

# Coarse, so that the longest history is not named.
LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class Outcomes(SumRequest):
    """Patients by the `Outcome` of a conversion study, those left out included."""

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"patients": Summand(COUNT, (len(Outcome),))}


class FollowUp(SumRequest):
    """Training patients with more visits than each of `LENGTHS`, and the years that they span."""

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"longer": Summand(COUNT, (len(LENGTHS),)), "years": Summand(REAL)}


class CanScore(Request):
    """Could you score a model of this study, as a held-out site? Answered with a `Receipt`."""
