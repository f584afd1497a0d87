"""Requests that find the scale of a time or a number, and calibrate a model of it."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from flame_common.computations.fusion import FusionRequest
from flame_common.data.outcomes import Continuous, ScoredOutcome, Survival
from flame_common.data.outcomes.base import Calibration
from flame_common.data.schema import Schema
from flame_common.protocol.requests import (
    MAX_LOSS,
    PlainRequest,
    SumRequest,
    require,
    require_shape,
)
from flame_common.protocol.sums import Summand, cells, pooled

# An event's loss also pays for which interval it falls in.
MAX_CALIBRATED_LOSS = 2 * MAX_LOSS
MARGINS = np.geomspace(0.005, 10, 157)  # in standard deviations of the target


class CountTargets(PlainRequest, SumRequest):
    """Training rows of each class whose time or number lies between each row of `edges`."""

    discloses = "noisy counts of times or target values in wide ranges"

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["edges"], "f", None, None)
        require(isinstance(schema.outcome, ScoredOutcome) and self.arrays["edges"].shape[1] > 1)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        searches, edges = self.arrays["edges"].shape
        return {"counts": cells((searches, edges - 1, len(schema.classes)))}


class LifeTable(PlainRequest, SumRequest):
    """In each of the outcome's intervals, the training rows at risk and those that leave."""

    discloses = "a noisy life table over a few wide intervals"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        ends = schema.outcome.ends if isinstance(schema.outcome, Survival) else ()
        require(ends and (np.diff(ends, prepend=0) > 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        assert isinstance(schema.outcome, Survival)
        intervals = len(schema.outcome.ends)
        return {"leaving": cells((len(schema.classes), intervals)), "at_risk": cells((intervals,))}


class TargetMoments(PlainRequest, SumRequest):
    """The target's distance from `middle`, held within `reach` and in units of it, and its square.

    `beyond` counts the rows below the first of the `ends`, and those above the second.
    """

    discloses = "the noisy mean and variance of the target"

    middle: float
    reach: float = Field(gt=0)
    ends: tuple[float, float]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(isinstance(schema.outcome, Continuous))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"distances": pooled(), "squares": pooled(), "beyond": cells((2,))}


class CalibrationRequest(FusionRequest):
    """About each of the `members` under each of its `candidates`."""

    candidates: tuple[tuple[Calibration, ...], ...]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(isinstance(schema.outcome, ScoredOutcome))
        offsets = [[each.offsets for each in own] for own in self.candidates]
        require_shape(offsets, "f", len(self.members), None, schema.outcome.n_offsets)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.members), len(self.candidates[0])


class Baseline(CalibrationRequest):
    """Expected less observed over the rows that were learnt from, for each offset.

    Of a model with folds it is over their predictions, and a candidate follows each fold's own.
    """

    discloses = "noisy totals that set a model's baseline risk or mean"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = *self.shape, schema.outcome.n_offsets
        return {"excess": cells(shape), "derivative": cells(shape)}


class SlopeLosses(CalibrationRequest):
    """The loss over all intervals together, on the validation rows or the training rows."""

    discloses = "noisy losses for calibration"

    on_training: bool = False

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"loss": pooled(self.shape, MAX_CALIBRATED_LOSS)}


class CountMisses(FusionRequest):
    """The validation rows whose value is further from the prediction than each of `MARGINS`.

    Of a model with folds, it counts every row, by its own fold's members.
    """

    discloses = "noisy validation counts for the prediction interval"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(isinstance(schema.outcome, Continuous))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"misses": cells(MARGINS.shape)}
