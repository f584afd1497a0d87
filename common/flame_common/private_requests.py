"""The requests of a study with `privacy.epsilon`. Each patient counts once, by one of their rows.

Whatever a request's fields say, the site's own ledger decides whether it is answered.
"""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from flame_common.requests import Request, SumRequest
from flame_common.schema import Category, Schema
from flame_common.splits import Part
from flame_common.study import Architecture, Settings
from flame_common.sums import GRADIENT, REAL, Summand

# Edges of Survey's bins: powers of four on both sides of zero, from 1/65,536 to about 4e9.
_POWERS = 4.0 ** np.arange(-8, 17)
MAGNITUDES = np.concatenate([-_POWERS[::-1], _POWERS], dtype=np.float64)
VALUE_BINS = 12


class Survey(SumRequest):
    """For each of `columns`, the patients with text there, and with a number of each magnitude."""

    part: ClassVar[Part] = Part.TRAIN

    columns: tuple[str, ...]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            "text": Summand(REAL, (len(self.columns),)),
            "magnitudes": Summand(REAL, (len(self.columns), len(MAGNITUDES) + 1)),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.columns))


class NameLevels(Request):
    """The values in each of `columns` whose noisy count is high. Answered with `Levels`."""

    part: ClassVar[Part] = Part.TRAIN

    columns: tuple[str, ...]

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(self.columns))


class Levels(Settings):
    levels: dict[str, tuple[str, ...]]


class Histograms(SumRequest):
    """Patients by class, by level, and by each numeric feature's bin between its `edges`."""

    part: ClassVar[Part] = Part.TRAIN

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        levels = sum(len(f.levels) for f in schema.features if isinstance(f, Category))
        return {
            "classes": Summand(REAL, (len(schema.classes),)),
            "levels": Summand(REAL, (levels,)),
            "bins": Summand(REAL, (len(self.arrays["edges"]), VALUE_BINS)),
        }

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt(len(schema.features) + 1)


class Gradient(SumRequest):
    """One step of DP-SGD: the clipped gradients at `weights` of a random sample of patients."""

    message_type: ClassVar[str] = "train"
    part: ClassVar[Part] = Part.TRAIN

    architecture: Architecture
    round: int = Field(ge=1)
    sample_rate: float = Field(gt=0, le=1)
    # Both only shrink a clipped gradient; see `flame_common.networks.private_gradient`.
    class_weights: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()
    by_error: bool = False

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"gradient": Summand(GRADIENT, self.arrays["weights"].shape)}

    def sensitivity(self, schema: Schema) -> float:
        return 1.0  # the norm that each patient's gradient is clipped to
