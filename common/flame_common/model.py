"""The saved model: preprocessing, members and fusion weights, in files that hold no code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from flame_common.computations.together import own_part, prefixed
from flame_common.data.eligibility import rule_columns, with_eligibility
from flame_common.data.histories.inputs import by_patient
from flame_common.data.manifest import MANIFEST, Manifest, damaged
from flame_common.data.mapping import SiteMapping
from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.outcomes.recalibrating import recalibrated
from flame_common.data.row_warnings import row_warnings
from flame_common.data.schema import Category, Feature
from flame_common.data.stand_ins import N_DRAWS, mean_over_draws
from flame_common.errors import FlameError
from flame_common.explanation import Explainer, Explanation
from flame_common.members.base import Predictor
from flame_common.members.registry import MEMBERS
from flame_common.protocol.requests import ModelRequest
from flame_common.study.file import update
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log


class _FrozenClassifier(ABC):
    """scikit-learn's protocol for a fitted classifier. Its base classes take a second to import."""

    @abstractmethod
    def predict(self, frame: pd.DataFrame) -> NDArray[Any]: ...

    def score(self, frame: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, self.predict(frame), sample_weight=sample_weight))

    def fit(self, frame: pd.DataFrame, y: Any = None) -> Self:
        """Changes nothing, as in scikit-learn's `FrozenEstimator`. Only a study trains a model."""
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=False),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )


class Model(_FrozenClassifier):
    """A trained model, which scikit-learn's tools take for one of their own."""

    def __init__(
        self, manifest: Manifest, members: Mapping[str, bytes], folds: tuple["Model", ...] = ()
    ) -> None:
        self.manifest = manifest
        self.members = dict(members)
        # While a study runs, the models that score its patients. They are never saved.
        self.folds = folds
        self._predictors: dict[str, Predictor] = {}
        self._draws: dict[str, NDArray[np.float32]] = {}
        self.mapping = SiteMapping()  # a hospital keeps its own beside the model that it received
        self._has_warned_of_order = False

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
        model = cls.from_files(files, request.manifest)
        by_fold = takewhile(bool, (own_part(fold, files) for fold in count()))
        model.folds = tuple(map(cls.from_files, by_fold))
        # A site's policy has passed the model's own features only.
        if any(fold.manifest.inputs != model.manifest.inputs for fold in model.folds):
            raise damaged(MANIFEST)
        return model

    def with_manifest(self, **changes: Any) -> "Model":
        changed = Model(self.manifest.model_copy(update=changes), self.members, self.folds)
        changed.mapping = self.mapping
        return changed

    def to_files(self) -> dict[str, bytes]:
        """For a request to carry, with the folds."""
        folds = {number: fold._own_files() for number, fold in enumerate(self.folds)}
        return self._own_files() | prefixed(folds)

    def _own_files(self) -> dict[str, bytes]:
        files = {MEMBERS[member].file: data for member, data in self.members.items()}
        return {**files, MANIFEST: self.manifest.model_dump_json(indent=1).encode()}

    def save(self, folder: Path) -> None:
        for name, data in self._own_files().items():
            write_atomically(folder / name, data)

    @cached_property
    def classes_(self) -> NDArray[Any]:
        """The labels in the study's order, as numbers or booleans if that is how they read."""
        if not (classes := self.manifest.inputs.decided_classes):
            kind = self.manifest.inputs.outcome.kind
            raise AttributeError(f"A model of a {kind} outcome has no classes.")
        if {label.casefold() for label in classes} == {"false", "true"}:
            return np.array([label.casefold() == "true" for label in classes])
        for number_type in (int, float):
            try:
                if all(str(number_type(label)) == label for label in classes):
                    return np.array([number_type(label) for label in classes])
            except ValueError:
                continue
        return np.array(classes, dtype=object)

    def with_sorted_classes(self) -> "SortedClasses":
        return SortedClasses(self)

    def __sklearn_tags__(self) -> Any:
        if not self.manifest.inputs.decided_classes:
            from sklearn.utils import RegressorTags

            tags = super().__sklearn_tags__()
            return replace(
                tags,
                estimator_type="regressor",
                classifier_tags=None,
                regressor_tags=RegressorTags(),
            )
        if not self._has_warned_of_order and list(self.classes_) != sorted(self.classes_):
            self._has_warned_of_order = True
            log.warning(
                "The model's classes are in the study's order, and scikit-learn's ROC-AUC and log "
                "loss take them to be sorted. For those, pass model.with_sorted_classes()."
            )
        return super().__sklearn_tags__()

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
        self._require("classes", "predict_proba")
        return self.manifest.inputs.by_class(self._predictions(frame))

    def predict_risk(
        self, frame: pd.DataFrame, horizons: Sequence[float] = ()
    ) -> NDArray[np.float64]:
        """The chance of the event by each of the study's horizons, or by each of those given."""
        self._require("survival", "predict_risk")
        if not len(horizons):
            return self._predictions(frame)
        schema = self.manifest.inputs
        assert isinstance(schema.scored, Survival)
        outcome = update(schema.scored, horizons=tuple(map(float, horizons)))
        if not outcome.is_sound():
            raise FlameError(f"A horizon must be above 0 and at most {outcome.ends[-1]:g}.")
        return self.with_manifest(inputs=update(schema, scored=outcome))._predictions(frame)

    def predict_interval(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """The lower and the upper end of each row's 90% prediction interval."""
        self._require("continuous", "predict_interval")
        return self.interval(self._predictions(frame))

    def interval(self, fused: NDArray[np.float64]) -> NDArray[np.float64]:
        outcome = self.manifest.inputs.outcome
        assert isinstance(outcome, Continuous)
        margin = (self.manifest.recalibration or self.manifest).margin
        return outcome.interval(fused, margin or math.nan)

    def score(self, frame: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, or R² of a continuous outcome."""
        if not isinstance(self.manifest.inputs.outcome, Continuous):
            self._require("classes", "score")
            return super().score(frame, y, sample_weight)
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(frame), sample_weight=sample_weight))

    def _require(self, kind: str, method: str) -> None:
        own, classes = self.manifest.inputs.outcome.kind, self.manifest.inputs.decided_classes
        if own != kind and not (kind == "classes" and classes):
            raise FlameError(f"This model's outcome.kind is {own}, and `{method}` needs {kind}.")

    def _predictions(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        return self.fused_probabilities(self.table_of(frame), "The data frame")

    def explain(self, frame: pd.DataFrame, effort: float = 1) -> Explanation:
        """SHAP values of the predictions. More `effort` gives less sampling error."""
        table = self.table_of(frame)
        explanation = Explainer(self, effort, may_distil=True).explain(table, "The data frame")
        return explanation.indexed_by(frame.index[table.index])

    def warnings(self, frame: pd.DataFrame) -> pd.Series:
        """How each row is unlike the training rows; empty text where it is not."""
        table = self.table_of(frame)
        found = row_warnings(self.manifest.inputs, table, "The data frame")
        found = with_eligibility(found, self.manifest, table, "The data frame")
        return found.texts.set_axis(frame.index[found.texts.index])

    def table_of(self, frame: pd.DataFrame, source: str = "The data frame") -> pd.DataFrame:
        """The rows to predict from: cleaned, mapped, and of histories one for each patient."""
        if not isinstance(frame, pd.DataFrame):
            raise FlameError("Pass a pandas DataFrame: features are matched by column name.")
        as_text = [*self.text_columns, *filter(None, [self.manifest.id])]
        table = self.mapping.clean_frame(frame, self.manifest.table, as_text, self.manifest.id)
        return by_patient(self.manifest.inputs, table, source, rule_columns(self.manifest))

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        """The class, the number, or the risk at the last horizon."""
        if not self.manifest.inputs.decided_classes:
            return self._predictions(frame)[:, -1]
        return np.asarray(self.classes_[self.decide(self.predict_proba(frame))])

    def decide(self, fused: NDArray[np.float64]) -> NDArray[np.intp]:
        """Each row's predicted class, as a position among the classes; or else the last column."""
        schema, weights = self.manifest.inputs, self.manifest.decision_weights
        if not schema.decided_classes:
            return np.full(len(fused), fused.shape[1] - 1)
        return np.asarray((schema.by_class(fused) * (weights or 1)).argmax(axis=1))

    def fused_probabilities(self, table: pd.DataFrame, source: str) -> NDArray[np.float64]:
        """The predictions, with a column for each of the outcome's `names`."""
        used = [member for member, weight in self.manifest.weights.items() if weight]
        return self.fuse({member: self.probabilities(member, table, source) for member in used})

    def fuse(self, by_member: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        weighted = [self.manifest.weights[member] * p for member, p in by_member.items()]
        fused: NDArray[np.float64] = np.sum(weighted, axis=0)
        if not (line := self.manifest.recalibration):
            return fused
        with np.errstate(all="ignore"):
            return _sound(recalibrated(self.manifest.inputs.outcome, line, fused), MANIFEST)

    def probabilities(self, member: str, table: pd.DataFrame, source: str) -> NDArray[np.float64]:
        return self.from_inputs(member, self.inputs(member, table, source))

    def inputs(self, member: str, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        schema = self.manifest.inputs
        return schema.without_draws(MEMBERS[member].inputs(schema, table, source), table, source)

    def from_inputs(self, member: str, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """A member's calibrated probabilities."""
        return self.calibrated(member, self.uncalibrated(member, inputs))

    def uncalibrated(self, member: str, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        predict = self.manifest.inputs.outcome.outputs_of(self.predictor(member))
        file = MEMBERS[member].file
        with np.errstate(all="ignore"):
            if not self._drawn:
                return _sound(predict(inputs), file)
            return _sound(mean_over_draws(predict, inputs, self._draws_for(member)), file)

    @cached_property
    def _drawn(self) -> list[Feature]:
        return self.manifest.inputs.drawn

    def _draws_for(self, member: str) -> NDArray[np.float32]:
        if member not in self._draws:
            flat = self.manifest.inputs.model_copy(update={"history": None})
            is_drawn = np.array([f.is_drawn for f in flat.features])[flat.input_features]
            draws = MEMBERS[member].inputs(flat, flat.draws(), MANIFEST)
            self._draws[member] = np.where(is_drawn, draws, np.nan)
        return self._draws[member]

    def calibrated(self, member: str, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        outcome, calibration = self.manifest.inputs.outcome, self.manifest.calibrations.get(member)
        with np.errstate(all="ignore"):
            return _sound(outcome.predictions(outputs, calibration), MANIFEST)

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
        incomplete = min(sum(feature.gaps or 0 for feature in self._drawn), 1)
        passes = 1 + (N_DRAWS - 1) * incomplete
        return passes * kind.cost(self.predictor(member), len(schema.input_names) + visits)


class SortedClasses(_FrozenClassifier):
    """A model whose classes and probabilities are sorted, as many of scikit-learn's scores need."""

    def __init__(self, model: Model) -> None:
        self._model, self._order = model, model.classes_.argsort()
        self.classes_ = model.classes_[self._order]

    def predict(self, frame: pd.DataFrame) -> NDArray[Any]:
        return self._model.predict(frame)

    def predict_proba(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        return self._model.predict_proba(frame)[:, self._order]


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
