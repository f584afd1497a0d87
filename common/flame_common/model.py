"""The saved model: preprocessing, members and fusion weights, in files that hold no code."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from flame_common.data.histories.inputs import by_patient
from flame_common.data.limits import MAX_INPUTS
from flame_common.data.mapping import SiteMapping
from flame_common.data.row_warnings import row_warnings
from flame_common.data.schema import Category, Schema
from flame_common.errors import FlameError
from flame_common.members.linear.predictor import Linear
from flame_common.numerics.scores import log_of, softmax
from flame_common.study import MAX_CLASSES, Architecture, Settings, TableFormat
from flame_common.system.files import write_atomically
from flame_common.trees.forest import Forest

if TYPE_CHECKING:
    from flame_common.explanation import Explanation
    from flame_common.networks.base import FlatNetwork

FORMAT_VERSION = 3  # earlier formats lack fields that have defaults
MANIFEST = "model.json"
Member = Literal["network", "trees", "linear"]
MEMBER_FILES: dict[Member, str] = {
    "network": "network.safetensors",
    "trees": "trees.txt",
    "linear": "linear.safetensors",
}


class Calibration(Settings):
    """Turns a member's probabilities p into softmax(slope·log p + offsets)."""

    slope: float
    offsets: tuple[float, ...]

    def apply(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        return softmax(self.slope * log_of(probabilities) + self.offsets)


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    target: str
    id: str | None
    synthetic: bool
    table: TableFormat
    inputs: Schema
    architecture: Architecture
    weights: dict[Member, float]  # each member's share of the fused probability
    calibrations: dict[Member, Calibration] = Field(default_factory=dict)
    # The prediction is the class with the largest probability times weight. Empty: all 1.
    decision_weights: tuple[float, ...] = ()

    def check(self) -> None:
        """Raise ValueError if the parts do not fit together."""
        classes, features = self.inputs.classes, self.inputs.features
        by_class = [
            self.decision_weights or classes,
            *(c.offsets for c in self.calibrations.values()),
        ]
        categories = [feature for feature in features if isinstance(feature, Category)]
        if not (
            2 <= len(classes) == len(set(classes)) <= MAX_CLASSES
            and all(len(values) == len(classes) for values in by_class)
            and all(c.levels and len(c.shares) in (0, len(c.levels)) for c in categories)
            and 0 < len(self.inputs.input_names) <= MAX_INPUTS
            and min(self.weights.values(), default=0) >= 0
            and math.isclose(sum(self.weights.values()), 1, abs_tol=1e-3)
        ):
            raise ValueError("the manifest's parts do not fit together")


class _Versioned(BaseModel):
    format_version: int


class Model:
    """A trained classifier, with scikit-learn's `predict`, `predict_proba` and `classes_`."""

    def __init__(self, manifest: Manifest, members: Mapping[Member, bytes]) -> None:
        self.manifest = manifest
        self.members = dict(members)
        self.mapping = SiteMapping()  # a hospital keeps its own beside the model that it received

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Model":
        try:
            version = _Versioned.model_validate_json(files[MANIFEST]).format_version
            if version > FORMAT_VERSION:
                raise FlameError(f"The model has format {version}, which needs a newer FLAME.")
            manifest = Manifest.model_validate_json(files[MANIFEST])
            manifest.check()
        except (KeyError, ValueError):
            raise _damaged(MANIFEST) from None
        names = {member: MEMBER_FILES[member] for member in manifest.weights}
        if lacking := [name for name in names.values() if name not in files]:
            raise FlameError(f"The model has no {lacking[0]}. Copy the model folder again.")
        return cls(manifest, {member: files[name] for member, name in names.items()})

    def with_manifest(self, **changes: Any) -> "Model":
        return Model(self.manifest.model_copy(update=changes), self.members)

    def to_files(self) -> dict[str, bytes]:
        files = {MEMBER_FILES[member]: data for member, data in self.members.items()}
        return {**files, MANIFEST: self.manifest.model_dump_json(indent=1).encode()}

    def save(self, folder: Path) -> None:
        for name, data in self.to_files().items():
            write_atomically(folder / name, data)

    @cached_property
    def classes_(self) -> NDArray[Any]:
        """The labels in the study's order, as numbers or booleans if that is how they read."""
        classes = self.manifest.inputs.classes
        if {label.casefold() for label in classes} == {"false", "true"}:
            return np.array([label.casefold() == "true" for label in classes])
        for number_type in (int, float):
            try:
                if all(str(number_type(label)) == label for label in classes):
                    return np.array([number_type(label) for label in classes])
            except ValueError:
                continue
        return np.array(classes, dtype=object)

    @property
    def text_columns(self) -> list[str]:
        features, history = self.manifest.inputs.features, self.manifest.inputs.history
        ids = [history.id] if history else []
        return ids + [feature.name for feature in features if isinstance(feature, Category)]

    @property
    def number_columns(self) -> list[str]:
        inputs = self.manifest.inputs
        return [inputs.source_column(f) for f in inputs.features if not isinstance(f, Category)]

    def predict_proba(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """A row for each row of `frame` (or patient, of histories); a column for each class."""
        return self.fused_probabilities(self._table(frame), "The data frame")

    def explain(self, frame: pd.DataFrame, effort: float = 1) -> "Explanation":
        """SHAP values of `predict_proba`. More `effort` gives less sampling error."""
        from flame_common.explanation import Explainer  # which imports this module

        table = self._table(frame)
        explanation = Explainer(self, effort).explain(table, "The data frame")
        return explanation.indexed_by(frame.index[table.index])

    def warnings(self, frame: pd.DataFrame) -> pd.Series:
        """How each row is unlike the training rows; empty text where it is not."""
        found = row_warnings(self.manifest.inputs, self._table(frame), "The data frame")
        return found.texts.set_axis(frame.index[found.texts.index])

    def _table(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not isinstance(frame, pd.DataFrame):
            raise FlameError("Pass a pandas DataFrame: features are matched by column name.")
        table = self.mapping.clean_frame(frame, self.manifest.table, self.text_columns)
        return by_patient(self.manifest.inputs, table, "The data frame")

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        return np.asarray(self.classes_[self.decide(self.predict_proba(frame))])

    def decide(self, fused: NDArray[np.float64]) -> NDArray[np.intp]:
        """Each row's predicted class, as a position among the classes."""
        return np.asarray((fused * (self.manifest.decision_weights or 1)).argmax(axis=1))

    def fused_probabilities(self, table: pd.DataFrame, source: str) -> NDArray[np.float64]:
        used = [member for member, weight in self.manifest.weights.items() if weight]
        return self.fuse({member: self.probabilities(member, table, source) for member in used})

    def fuse(self, by_member: Mapping[Member, NDArray[np.float64]]) -> NDArray[np.float64]:
        weighted = [self.manifest.weights[member] * p for member, p in by_member.items()]
        return np.asarray(np.sum(weighted, axis=0))

    def probabilities(
        self, member: Member, table: pd.DataFrame, source: str
    ) -> NDArray[np.float64]:
        return self.from_inputs(member, self.inputs(member, table, source))

    def inputs(self, member: Member, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        schema = self.manifest.inputs
        return (schema.tree_inputs if member == "trees" else schema.network_inputs)(table, source)

    def from_inputs(self, member: Member, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """A member's calibrated probabilities."""
        return self.calibrated(member, self.uncalibrated(member, inputs))

    def uncalibrated(self, member: Member, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        predictor: Forest | FlatNetwork | Linear = getattr(self, member)
        with np.errstate(all="ignore"):
            return _sound(predictor.probabilities(inputs), MEMBER_FILES[member])

    def calibrated(self, member: Member, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        if not (calibration := self.manifest.calibrations.get(member)):
            return probabilities
        with np.errstate(all="ignore"):
            return _sound(calibration.apply(probabilities), MANIFEST)

    @cached_property
    def trees(self) -> Forest:
        schema = self.manifest.inputs
        try:
            text = self.members["trees"].decode()
            return Forest.parse(text, len(schema.input_names), len(schema.classes))
        except (ValueError, KeyError):
            raise _damaged(MEMBER_FILES["trees"]) from None

    @cached_property
    def linear(self) -> Linear:
        schema = self.manifest.inputs
        try:
            return Linear.parse(
                self.members["linear"], len(schema.input_names), len(schema.classes)
            )
        except (safetensors.SafetensorError, ValueError, KeyError):
            raise _damaged(MEMBER_FILES["linear"]) from None

    @cached_property
    def network(self) -> "FlatNetwork":
        from flame_common.networks import load_network  # torch takes a second to import

        try:
            arrays = safetensors.numpy.load(self.members["network"])
            return load_network(self.manifest.architecture, self.manifest.inputs, arrays)
        except (safetensors.SafetensorError, RuntimeError, KeyError, TypeError, ValueError):
            raise _damaged(MEMBER_FILES["network"]) from None


def _sound(probabilities: NDArray[np.float64], file: str) -> NDArray[np.float64]:
    """Inputs are held within bounds, so only a file's own numbers can overflow."""
    if np.isnan(probabilities).any():
        raise _damaged(file)
    return probabilities


def _damaged(what: str) -> FlameError:
    return FlameError(f"The model's {what} is damaged. Copy the model folder again.")


def load_model(run: str | Path) -> Model:
    """Open the model of a run folder, or a model folder itself."""
    folder = Path(run) if (Path(run) / MANIFEST).is_file() else Path(run) / "model"
    if not (folder / MANIFEST).is_file():
        raise FlameError(f"{run} holds no model. Give the folder of a finished run.")
    paths = [folder / name for name in (MANIFEST, *MEMBER_FILES.values())]
    try:
        model = Model.from_files({path.name: path.read_bytes() for path in paths if path.exists()})
    except FlameError as error:
        raise FlameError(f"{folder}: {error}") from None
    model.mapping = SiteMapping.read(folder, is_for_model=True)
    return model
