"""The sums that fit an additive model under `privacy.epsilon`.

Whatever a request carries, each patient's part is cut down to a Euclidean norm of 1.
"""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.numerics.curves import Additive
from flame_common.protocol.requests import FeatureSum, require, require_shape
from flame_common.protocol.sums import Summand, cells


class AdditiveSum(FeatureSum):
    """Its arrays include the fields of the model so far."""

    message_type = "train"
    part = Part.TRAIN

    round: int = Field(1, ge=1)  # so that two steps from one model get different noise

    @property
    def model(self) -> Additive:
        return Additive(self.arrays["knots"], self.arrays["heights"], self.arrays["intercepts"])

    def check(self, schema: Schema) -> None:
        require(self.model.fits(len(schema.input_names), len(schema.classes)))

    def sensitivity(self, schema: Schema) -> float:
        return 1.0


class TermSum(AdditiveSum):
    """Term t is a curve on the knots of input `term_inputs[t]`, with `term_heights[t]`."""

    def check(self, schema: Schema) -> None:
        super().check(schema)
        inputs, heights = self.arrays["term_inputs"], self.arrays["term_heights"]
        require_shape(inputs, "i", None)
        require_shape(heights, "f", len(inputs), self.model.heights.shape[1])
        require(inputs.min() >= 0 and inputs.max() < len(schema.input_names))
        require((np.abs(heights) < 1e6).all())


class TermProducts(TermSum):
    """The product of each two terms, which gives their correlations."""

    discloses = "noisy products of the features"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"products": cells((len(self.arrays["term_inputs"]),) * 2)}


class TermGradient(TermSum):
    """Each term times the residual of each class, weighted by the patient's class."""

    discloses = "noisy gradients"

    class_weights: tuple[Annotated[float, Field(ge=0, le=1)], ...]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(len(self.class_weights) == len(schema.classes))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"gradient": cells((len(self.arrays["term_inputs"]), len(schema.classes)))}


class CalibrationGradient(AdditiveSum):
    """The residual of each class, and then their product with the logits. Each has its scale."""

    discloses = "noisy gradients for calibration"

    residual_scale: float = Field(ge=0, le=1e6)
    slope_scale: float = Field(ge=0, le=1e6)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"gradient": cells((len(schema.classes) + 1,))}
