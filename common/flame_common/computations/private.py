"""The requests of a study with `privacy.epsilon`. Each patient counts once, by one of their rows.

Whatever a request's fields say, the site's own ledger decides whether it is answered.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from flame_common.data.schema import Category, Schema
from flame_common.data.splits import Part
from flame_common.protocol.requests import (
    FeatureSum,
    PlainRequest,
    SumRequest,
    require,
    require_shape,
)
from flame_common.protocol.sums import GRADIENT, Summand, cells
from flame_common.study import Architecture, Settings

# Edges of Survey's bins: powers of four on both sides of zero, from 1/65,536 to about 4e9.
_POWERS = 4.0 ** np.arange(-8, 17)
MAGNITUDES = np.concatenate([-_POWERS[::-1], _POWERS], dtype=np.float64)
VALUE_BINS = 12


class Survey(PlainRequest, SumRequest):
    """For each of `columns`, the patients with text there, and with a number of each magnitude."""

    discloses = "noisy counts of each column's magnitudes"
    part = Part.TRAIN

    columns: tuple[str, ...]

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return self.columns

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            "text": cells((len(self.columns),)),
            "magnitudes": cells((len(self.columns), len(MAGNITUDES) + 1)),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.columns))


class NameLevels(PlainRequest):
    """The values in each of `columns` whose noisy count is high. Answered with `Levels`."""

    discloses = "labels whose noisy count is high"
    part = Part.TRAIN

    columns: tuple[str, ...]

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return self.columns

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.columns))


class Levels(Settings):
    levels: dict[str, tuple[str, ...]]


class Histograms(FeatureSum):
    """Patients by class, by level, and by each numeric feature's bin between its `edges`."""

    discloses = "noisy histograms"
    part = Part.TRAIN

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["edges"], "f", len(schema.numbers), VALUE_BINS + 1)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        levels = sum(len(f.levels) for f in schema.features if isinstance(f, Category))
        return {
            "classes": cells((len(schema.classes),)),
            "levels": cells((levels,)),
            "bins": cells((len(self.arrays["edges"]), VALUE_BINS)),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(schema.features) + 1)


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
