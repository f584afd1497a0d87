"""The saved model: preprocessing, members and fusion weights, in files that hold no code."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from flame_common.data.histories.inputs import by_patient
from flame_common.data.manifest import MANIFEST, Manifest, damaged
from flame_common.data.mapping import SiteMapping
from flame_common.data.row_warnings import row_warnings
from flame_common.data.schema import Category
from flame_common.errors import FlameError
from flame_common.explanation import Explainer, Explanation
from flame_common.members.base import Predictor
from flame_common.members.registry import MEMBERS
from flame_common.protocol.requests import ModelRequest
from flame_common.system.files import write_atomically


class Model:
    """A trained classifier, with scikit-learn's `predict`, `predict_proba` and `classes_`."""

    def __init__(self, manifest: Manifest, members: Mapping[str, bytes]) -> None:
        self.manifest = manifest
        self.members = dict(members)
        self._predictors: dict[str, Predictor] = {}
        self.mapping = SiteMapping()  # a hospital keeps its own beside the model that it received

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], manifest: Manifest | None = None) -> "Model":
        manifest = manifest or Manifest.parse(files.get(MANIFEST, b""))
        if not manifest.weights.keys() <= MEMBERS.keys():
            raise damaged(MANIFEST)
        names = {member: MEMBERS[member].file for member in manifest.weights}
        if lacking := [name for name in names.values() if name not in files]:
            raise FlameError(f"The model has no {lacking[0]}. Copy the model folder again.")
        return cls(manifest, {member: files[name] for member, name in names.items()})

    @classmethod
    def carried_by(cls, request: ModelRequest) -> "Model":
        files = {name: data.tobytes() for name, data in request.arrays.items()}
        return cls.from_files(files, request.manifest)

    def with_manifest(self, **changes: Any) -> "Model":
        return Model(self.manifest.model_copy(update=changes), self.members)

    def to_files(self) -> dict[str, bytes]:
        files = {MEMBERS[member].file: data for member, data in self.members.items()}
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

    def explain(self, frame: pd.DataFrame, effort: float = 1) -> Explanation:
        """SHAP values of `predict_proba`. More `effort` gives less sampling error."""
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

    def fuse(self, by_member: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        weighted = [self.manifest.weights[member] * p for member, p in by_member.items()]
        return np.asarray(np.sum(weighted, axis=0))

    def probabilities(self, member: str, table: pd.DataFrame, source: str) -> NDArray[np.float64]:
        return self.from_inputs(member, self.inputs(member, table, source))

    def inputs(self, member: str, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        return MEMBERS[member].inputs(self.manifest.inputs, table, source)

    def from_inputs(self, member: str, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """A member's calibrated probabilities."""
        return self.calibrated(member, self.uncalibrated(member, inputs))

    def uncalibrated(self, member: str, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            return _sound(self.predictor(member).probabilities(inputs), MEMBERS[member].file)

    def calibrated(self, member: str, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        if not (calibration := self.manifest.calibrations.get(member)):
            return probabilities
        with np.errstate(all="ignore"):
            return _sound(calibration.apply(probabilities), MANIFEST)

    def predictor(self, member: str) -> Predictor:
        if member not in self._predictors:
            try:
                self._predictors[member] = MEMBERS[member].load(self.members[member], self.manifest)
            except (safetensors.SafetensorError, ValueError, KeyError):
                raise damaged(MEMBERS[member].file) from None
        return self._predictors[member]

    def seconds_a_row(self, member: str) -> float:
        schema, kind = self.manifest.inputs, MEMBERS[member]
        visits = math.prod(schema.visit_shape) if kind.reads_visits else 0
        return kind.cost(self.predictor(member), len(schema.input_names) + visits)


def _sound(probabilities: NDArray[np.float64], file: str) -> NDArray[np.float64]:
    """Inputs are held within bounds, so only a file's own numbers can overflow."""
    if np.isnan(probabilities).any():
        raise damaged(file)
    return probabilities


def load_model(run: str | Path) -> Model:
    """Open the model of a run folder, or a model folder itself."""
    folder = Path(run) if (Path(run) / MANIFEST).is_file() else Path(run) / "model"
    if not (folder / MANIFEST).is_file():
        raise FlameError(f"{run} holds no model. Give the folder of a finished run.")
    paths = [folder / name for name in (MANIFEST, *(member.file for member in MEMBERS.values()))]
    try:
        model = Model.from_files({path.name: path.read_bytes() for path in paths if path.exists()})
    except FlameError as error:
        raise FlameError(f"{folder}: {error}") from None
    model.mapping = SiteMapping.read(folder, is_for_model=True)
    return model
