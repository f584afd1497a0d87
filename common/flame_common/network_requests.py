"""What a network asks of the sites besides its rounds: thresholds before, the KELM head after."""

from collections.abc import Mapping
from typing import ClassVar

from flame_common.requests import SumRequest
from flame_common.schema import Schema
from flame_common.study import Architecture
from flame_common.sums import GRADIENT, REAL, Summand

MAX_THRESHOLDS = 7


class ClassHistograms(SumRequest):
    """For each flat input, the training rows of each class in the bins between `edges`."""

    cells: ClassVar[str] = "counts"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(schema.input_names), len(self.arrays["edges"]) + 1, len(schema.classes)
        return {"counts": Summand(GRADIENT, shape)}


class KernelRequest(SumRequest):
    """About the random features φ that `frequencies` give, on top of the network's `weights`."""

    architecture: Architecture


class KernelMoments(KernelRequest):
    """Σ w·φφᵀ (its upper triangle) and Σ w·φyᵀ over the training rows, with y one-hot."""

    class_weights: tuple[float, ...]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        size = 2 * self.arrays["frequencies"].shape[1]
        return {
            "gram": Summand(REAL, (size * (size + 1) // 2,)),
            "moments": Summand(REAL, (size, len(schema.classes))),
        }


class KernelLosses(KernelRequest):
    """Each class's validation log loss, for each of the `solutions` times each of the `slopes`."""

    message_type: ClassVar[str] = "evaluate"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.arrays["solutions"]), len(self.arrays["slopes"]), len(schema.classes)
        return {"log_losses": Summand(REAL, shape)}
