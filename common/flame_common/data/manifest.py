"""A model's model.json: all of it but its members' own files."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from flame_common.data.limits import MAX_INPUTS
from flame_common.data.schema import Category, Schema
from flame_common.errors import FlameError
from flame_common.numerics.scores import log_of, softmax
from flame_common.study import MAX_CLASSES, Architecture, Settings, TableFormat
from flame_common.study.rules import Rules
from flame_common.system.terminal import counted

FORMAT_VERSION = 3  # earlier formats lack fields that have defaults
MANIFEST = "model.json"


def damaged(file: str) -> FlameError:
    return FlameError(f"The model's {file} is damaged. Copy the model folder again.")


class Calibration(Settings):
    """Turns a member's probabilities p into softmax(slope·log p + offsets)."""

    slope: float
    offsets: tuple[float, ...]

    def apply(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        return softmax(self.slope * log_of(probabilities) + self.offsets)


class Recalibration(Calibration):
    """A calibration of the fused probabilities, fitted afterwards to one table."""

    file: str
    rows: int
    digest: str  # the file's SHA-256, by which `flame evaluate` knows it again

    @property
    def notice(self) -> str:
        return f"The model was recalibrated to the {counted(self.rows, 'row')} of {self.file}."


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    target: str
    id: str | None
    synthetic: bool
    table: TableFormat
    include: Rules = ()
    inputs: Schema
    architecture: Architecture
    weights: dict[str, float]  # each member's share of the fused probability
    calibrations: dict[str, Calibration] = Field(default_factory=dict)
    # The prediction is the class with the largest probability times weight. Empty: all 1.
    decision_weights: tuple[float, ...] = ()
    recalibration: Recalibration | None = None
    event: str | None = None  # of two classes, the one whose risk the figures are about

    @classmethod
    def parse(cls, data: bytes) -> "Manifest":
        try:
            version = _Versioned.model_validate_json(data).format_version
            if version > FORMAT_VERSION:
                raise FlameError(f"The model has format {version}, which needs a newer FLAME.")
            manifest = cls.model_validate_json(data)
            manifest.check()
        except ValueError:
            raise damaged(MANIFEST) from None
        return manifest if version >= 3 else manifest._reading_as_before()

    def _reading_as_before(self) -> "Manifest":
        features = tuple(
            f.model_copy(update={"ignores_zeros": True}) if isinstance(f, Category) else f
            for f in self.inputs.features
        )
        inputs = self.inputs.model_copy(update={"features": features, "fills_exports": False})
        return self.model_copy(update={"inputs": inputs})

    def check(self) -> None:
        """Raise ValueError if the parts do not fit together."""
        classes, features = self.inputs.classes, self.inputs.features
        by_class = [
            self.decision_weights or classes,
            *(c.offsets for c in (*self.calibrations.values(), self.recalibration) if c),
        ]
        categories = [feature for feature in features if isinstance(feature, Category)]
        histograms = [number.histogram for number in self.inputs.numbers if number.histogram]
        if not (
            2 <= len(classes) == len(set(classes)) <= MAX_CLASSES
            and self.event in (None, *classes)
            and all(len(values) == len(classes) for values in by_class)
            and all(c.levels and len(c.shares) in (0, len(c.levels)) for c in categories)
            and all(len(h.cuts) + 1 == len(h.values) == len(h.shares) for h in histograms)
            and 0 < len(self.inputs.input_names) <= MAX_INPUTS
            and min(self.weights.values(), default=0) >= 0
            and math.isclose(sum(self.weights.values()), 1, abs_tol=1e-3)
        ):
            raise ValueError("the manifest's parts do not fit together")


class _Versioned(BaseModel):
    format_version: int
