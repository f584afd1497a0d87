"""What a network asks of the sites: thresholds before its rounds, and the KELM head after."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from flame_common.computations.validation import Magnification, validation_summands
from flame_common.data.schema import Schema
from flame_common.protocol.requests import MAX_LOSS, FeatureSum, require, require_shape
from flame_common.protocol.sums import GRADIENT, UPDATE, Summand, cells, exact, measured, pooled
from flame_common.study import Architecture
from flame_common.study.network import TrainingSettings


class Validate(FeatureSum):
    """How the network with `weights` does on the validation rows."""

    discloses = "noisy validation counts"
    message_type = "evaluate"

    network: TrainingSettings
    class_counts: tuple[Annotated[int, Field(ge=0)], ...]  # of all sites' training rows
    magnified: Magnification = 1

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["weights"], "f", None)
        require(len(self.class_counts) == len(schema.classes) and any(self.class_counts))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return validation_summands(schema)


class Train(Validate):
    """Validate `weights`, then train from them: one round trip serves both.

    Every trained quantity is multiplied by the site's share of the federation's training rows.
    SCAFFOLD also sends the global `variate`.
    """

    discloses = "noisy network updates with validation counts"
    message_type = "train"

    round: int = Field(ge=1)
    n_parameters: int
    with_validation: bool = True

    def check(self, schema: Schema) -> None:
        super().check(schema)
        if self.network.strategy == "scaffold":
            require_shape(self.arrays["variate"], "f", self.n_parameters)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        summands = {
            "rows": exact(),
            "loss": measured(),
            "step_weight": measured(),
            "buffers": measured((len(self.arrays["weights"]) - self.n_parameters,)),
            "update": measured((self.n_parameters,), encoding=UPDATE),
        }
        if self.network.strategy == "scaffold":
            summands["variate_update"] = summands["update"]
        return {**summands, **super().summands(schema)} if self.with_validation else summands


class ClassHistograms(FeatureSum):
    """For each flat input, the training rows of each outcome group in the bins between `edges`."""

    discloses = "noisy counts by class that place the network's thresholds"

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["edges"], "f", None)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(schema.input_names), len(self.arrays["edges"]) + 1, max(len(schema.classes), 2)
        return {"counts": cells(shape, encoding=GRADIENT)}


class KernelRequest(FeatureSum):
    """About the random features φ that `frequencies` give, on top of the network's `weights`."""

    architecture: Architecture
    class_weights: tuple[Annotated[float, Field(ge=0)], ...]

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["weights"], "f", None)
        require_shape(self.arrays["frequencies"], "f", None, None)
        require(len(self.class_weights) == len(schema.classes))


class KernelMoments(KernelRequest):
    """Σ w·φφᵀ (its upper triangle) and Σ w·φyᵀ over the training rows, with y one-hot.

    For another outcome than classes, w and y are those of one Newton step from scores of zero.
    """

    discloses = "noisy sums of products of the KELM's random features"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        size, bound = 2 * self.arrays["frequencies"].shape[1], max(self.class_weights)
        # A patient adds φφᵀ, with an eigenvalue of size/2, and that shows unless it is under about
        # noise·√size. A row can be solved for from its φ, so this bound is loose on purpose.
        return {
            "gram": cells((size * (size + 1) // 2,), bound * size**0.5),
            "moments": cells((size, schema.outcome.n_scores), bound),
        }


class KernelLosses(KernelRequest):
    """The weighted validation log loss, for each of the `solutions` times each of the `slopes`."""

    discloses = "noisy validation losses for the KELM's penalty"
    message_type = "evaluate"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        size = 2 * self.arrays["frequencies"].shape[1]
        require_shape(self.arrays["solutions"], "f", None, size, schema.outcome.n_scores)
        require_shape(self.arrays["slopes"], "f", None)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.arrays["solutions"]), len(self.arrays["slopes"])
        return {"log_losses": pooled(shape, MAX_LOSS * max(self.class_weights))}
