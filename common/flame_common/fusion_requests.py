"""Requests that calibrate, weigh and threshold a model's members on the sites' validation rows."""

import math
from collections.abc import Mapping
from typing import ClassVar

from flame_common.model import Member
from flame_common.requests import ModelRequest, SumRequest
from flame_common.schema import Schema
from flame_common.splits import Part
from flame_common.sums import COUNT, REAL, Summand

# Added to the summed Brier score for uneven weights, so it matters only with few validation rows.
PULL_TO_EVEN = 1.5


class FusionRequest(ModelRequest, SumRequest):
    message_type: ClassVar[str] = "evaluate"

    members: tuple[Member, ...] = ()


class Calibrate(FusionRequest):
    """The log loss, with its derivatives, of each member under each of its `candidates`.

    A candidate is a slope and then an offset for each class.
    """

    candidates: tuple[tuple[tuple[float, ...], ...], ...]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape, size = (len(self.members), len(self.candidates[0])), len(schema.classes) + 1
        return {
            "loss": Summand(REAL, shape),
            "gradient": Summand(REAL, (*shape, size)),
            "hessian": Summand(REAL, (*shape, size, size)),
        }


class Sweep(FusionRequest):
    """The confusion matrix of each candidate weighting, and the products of the members' errors.

    Those products give the Brier score of any weighting whatever.
    """

    part: ClassVar[Part] = Part.VALIDATION

    candidates: tuple[tuple[float, ...], ...]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes, n_members = len(schema.classes), len(self.members)
        counts = REAL if self.noise else COUNT
        return {
            "confusion": Summand(counts, (len(self.candidates), n_classes, n_classes)),
            "error_products": Summand(REAL, (n_members, n_members)),
        }

    def sensitivity(self, schema: Schema) -> float:
        # A row's error is at most √2 long, so no product passes 2.
        return math.sqrt(len(self.candidates) + (2 * len(self.members)) ** 2)


class Decide(FusionRequest):
    """For each candidate set of decision weights, the fused model's confusion matrix.

    It is given as observed, and as the model's own probabilities expect it.
    """

    candidates: tuple[tuple[float, ...], ...]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.candidates), len(schema.classes), len(schema.classes)
        return {"observed": Summand(COUNT, shape), "expected": Summand(REAL, shape)}
