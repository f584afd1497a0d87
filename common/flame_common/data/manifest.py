"""A model's model.json: all of it but its members' own files."""

import math

from pydantic import BaseModel, Field

from flame_common.data.limits import MAX_INPUTS
from flame_common.data.outcomes import Calibration as Calibration
from flame_common.data.schema import Category, Schema
from flame_common.errors import FlameError
from flame_common.study import Architecture, Settings, TableFormat
from flame_common.study.rules import Rules
from flame_common.system.terminal import counted

FORMAT_VERSION = 4  # earlier formats lack fields that have defaults
FORMAT_OF_CLASSES = 3  # a classifier needs nothing newer, so an older FLAME can still read it
MANIFEST = "model.json"


def damaged(file: str) -> FlameError:
    return FlameError(f"The model's {file} is damaged. Copy the model folder again.")


class Recalibration(Calibration):
    """A calibration of the fused probabilities, fitted afterwards to one table."""

    file: str
    rows: int
    digest: str  # the file's SHA-256, by which `flame evaluate` knows it again
    margin: float | None = Field(None, gt=0, exclude_if=lambda margin: margin is None)  # if new

    @property
    def notice(self) -> str:
        return f"The model was recalibrated to the {counted(self.rows, 'row')} of {self.file}."


class Manifest(Settings):
    format_version: int = FORMAT_OF_CLASSES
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
    # Half the width of a continuous outcome's prediction interval.
    margin: float | None = Field(None, gt=0, exclude_if=lambda margin: margin is None)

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
        outcome, features = self.inputs.outcome, self.inputs.features
        calibrations, n_offsets = (
            self.calibrations.values(),
            1 if self.inputs.scored else outcome.n_offsets,
        )
        categories = [feature for feature in features if isinstance(feature, Category)]
        histograms = [number.histogram for number in self.inputs.numbers if number.histogram]
        if not (
            outcome.is_sound()
            and len(self.decision_weights) in (0, len(self.inputs.decided_classes))
            and all(len(each.offsets) == outcome.n_offsets for each in calibrations)
            and (not self.recalibration or len(self.recalibration.offsets) == n_offsets)
            and self.event in (None, *self.inputs.classes)
            and all(c.levels and len(c.shares) in (0, len(c.levels)) for c in categories)
            and all(len(h.cuts) + 1 == len(h.values) == len(h.shares) for h in histograms)
            and 0 < len(self.inputs.input_names) <= MAX_INPUTS
            and min(self.weights.values(), default=0) >= 0
            and math.isclose(sum(self.weights.values()), 1, abs_tol=1e-3)
        ):
            raise ValueError("the manifest's parts do not fit together")


class _Versioned(BaseModel):
    format_version: int
