"""The requests of a study with `privacy.epsilon`. Each patient counts once, by one of their rows.

Whatever a request's fields say, the site's own ledger decides whether it is answered.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Annotated

import numpy as np
from pydantic import Field

from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.data.splits import Part
from flame_common.protocol.accounting import naming_delta
from flame_common.protocol.requests import (
    FeatureSum,
    PlainRequest,
    Setup,
    SumRequest,
    require,
    require_shape,
)
from flame_common.protocol.sums import GRADIENT, Summand, cells
from flame_common.study import Architecture, Settings

# Edges of Survey's bins: powers of four, from 1/65,536 to about 4e9.
MAGNITUDES = np.array(4.0 ** np.arange(-8, 17), np.float64)
_MOST_EDGES = 256


class CountClasses(PlainRequest, SumRequest):
    """The patients of each class, and then those of none."""

    discloses = "noisy counts of patients"
    part = Part.TRAIN

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"classes": cells((len(schema.classes) + 1,))}

    def sensitivity(self, schema: Schema) -> float:
        return 1.0


class Survey(PlainRequest, SumRequest):
    """Patients by what each of `columns` holds: nothing, text, 0, 1, or another magnitude."""

    discloses = "noisy counts of each column's magnitudes"
    part = Part.TRAIN

    columns: tuple[str, ...]

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return self.columns

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        count, by_magnitude = (len(self.columns),), (len(self.columns), len(MAGNITUDES) + 1)
        return {
            **dict.fromkeys(("missing", "text", "zero", "one"), cells(count)),
            **dict.fromkeys(("negative", "positive"), cells(by_magnitude)),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.columns))


class NameLevels(PlainRequest):
    """The values in each of `columns` whose noisy count is high. Answered with `Levels`."""

    discloses = "labels whose noisy count is high"
    part = Part.TRAIN

    columns: tuple[str, ...] = Field(min_length=1)

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return self.columns

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.columns))

    def threshold(self, setup: Setup) -> float:
        """What the noise passes, in any of the columns, only with the chance set aside for it."""
        chance = naming_delta(setup.cohort.privacy) / len(self.columns)
        return -NormalDist(0, self.noise * self.sensitivity(setup.inputs)).inv_cdf(chance)


class Levels(Settings):
    levels: dict[str, tuple[str, ...]]


class Histograms(FeatureSum):
    """Patients by each category's level and each number's bin, but for the features `skipped`.

    A number has a row of `edges`. A bin ends at an edge and includes it, and the last is open.
    """

    discloses = "noisy histograms"
    part = Part.TRAIN

    skipped: tuple[str, ...] = ()

    def counted(self, schema: Schema) -> list[Feature]:
        skipped = set(self.skipped)
        return [feature for feature in schema.features if feature.name not in skipped]

    def check(self, schema: Schema) -> None:
        numbers = sum(isinstance(feature, Number) for feature in self.counted(schema))
        require_shape(edges := self.arrays["edges"], "f", numbers, None)
        require(edges.shape[1] <= _MOST_EDGES and (np.diff(edges) >= 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        levels = sum(len(f.levels) for f in self.counted(schema) if isinstance(f, Category))
        numbers, edges = self.arrays["edges"].shape
        return {"levels": cells((levels,)), "bins": cells((numbers, edges + 1))}

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.counted(schema)))


class Gradient(FeatureSum):
    """One step of DP-SGD: the clipped gradients at `weights` of a random sample of patients."""

    discloses = "noisy gradients"
    message_type = "train"
    part = Part.TRAIN

    architecture: Architecture
    round: int = Field(ge=1)
    sample_rate: float = Field(gt=0, le=1)
    # Both only shrink a clipped gradient; see `flame_common.networks.private_gradient`.
    class_weights: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()
    by_error: bool = False

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["weights"], "f", None)
        require(len(self.class_weights) in (0, len(schema.classes)))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"gradient": cells(self.arrays["weights"].shape, encoding=GRADIENT)}

    def sensitivity(self, schema: Schema) -> float:
        return 1.0  # the norm that each patient's gradient is clipped to
