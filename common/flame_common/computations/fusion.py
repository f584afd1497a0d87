"""Requests that calibrate, weigh and threshold a model's members on the sites' validation rows."""

import math
from collections.abc import Mapping

from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.protocol.requests import (
    MAX_LOSS,
    ModelRequest,
    SumRequest,
    require,
    require_shape,
)
from flame_common.protocol.sums import Summand, cells, pooled


class FusionRequest(ModelRequest, SumRequest):
    message_type = "evaluate"

    members: tuple[str, ...] = ()

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(set(self.members) <= self.manifest.weights.keys())


class Calibrate(FusionRequest):
    """Each member's log loss under each of its `candidates`, with its derivatives by the offsets.

    A candidate is a slope and then an offset for each class.
    """

    discloses = "noisy validation losses for calibration"

    candidates: tuple[tuple[tuple[float, ...], ...], ...]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(not schema.scored)
        require_shape(self.candidates, "f", len(self.members), None, len(schema.classes) + 1)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape, n_classes = (len(self.members), len(self.candidates[0])), len(schema.classes)
        return {
            "loss": pooled(shape, MAX_LOSS),
            "gradient": pooled((*shape, n_classes)),
            "hessian": pooled((*shape, n_classes, n_classes), 1 / 4),
        }


class Sweep(FusionRequest):
    """The confusion matrix of each candidate weighting, and the products of the members' errors.

    Those products give the Brier score of any weighting whatever.
    """

    discloses = "noisy validation counts for fusion weights"
    part = Part.VALIDATION

    candidates: tuple[tuple[float, ...], ...]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(bool(self.members))
        if self.candidates:
            require(not schema.scored)
            require_shape(self.candidates, "f", None, len(self.members))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes, n_members = len(schema.classes), len(self.members)
        return {
            "confusion": cells((len(self.candidates), n_classes, n_classes)),
            # A row's error is at most √2 long, so no product passes 2.
            "error_products": pooled((n_members, n_members), 2),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.candidates) + (2 * len(self.members)) ** 2)


class Decide(FusionRequest):
    """For each candidate set of decision weights, the fused model's confusion matrix.

    It is the one that the model's own probabilities expect, which uses no label, unless `observed`.
    In a conversion study it always is, since a censored patient's class is unknown.
    """

    discloses = "noisy validation counts for decision weights"

    candidates: tuple[tuple[float, ...], ...]
    observed: bool

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(bool(schema.decided_classes))
        require_shape(self.candidates, "f", None, len(schema.decided_classes))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.candidates), len(schema.decided_classes), len(schema.decided_classes)
        return {"confusion": cells(shape) if self.observed else pooled(shape)}
