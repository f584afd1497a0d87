"""Classes: a score for each, a softmax, and the log loss. A row's target is its label."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flame_common.data.outcomes.base import Calibration, Floats, Observed, Outcome, Targets
from flame_common.numerics.scores import log_of, softmax
from flame_common.study import MAX_CLASSES


class Classes(Outcome):
    kind: Literal["classes"] = "classes"
    classes: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes

    @property
    def n_scores(self) -> int:
        return len(self.classes)

    @property
    def n_free_scores(self) -> int:
        return 1 if self.n_scores == 2 else self.n_scores

    def shift_between(self, before: Floats, after: Floats) -> Floats:
        return np.log(after / before)

    def is_sound(self) -> bool:
        return 2 <= len(self.classes) == len(set(self.classes)) <= MAX_CLASSES

    def targets(self, observed: Observed) -> Targets:
        return observed.labels

    def outputs(self, scores: Floats) -> Floats:
        return softmax(scores)

    def outputs_of(self, predictor: Any) -> Callable[[NDArray[np.float32]], Floats]:
        probabilities: Callable[[NDArray[np.float32]], Floats] = predictor.probabilities
        return probabilities

    def losses(self, outputs: Floats, targets: Targets) -> Floats:
        return -log_of(outputs[np.arange(len(targets)), targets])

    def gradients(self, outputs: Floats, targets: Targets) -> Floats:
        return np.asarray(outputs - (targets[:, None] == np.arange(self.n_scores)))

    def curvatures(self, outputs: Floats, targets: Targets) -> Floats:
        return outputs * (1 - outputs)

    def predictions(self, outputs: Floats, calibration: Calibration | None) -> Floats:
        return calibration.apply(outputs) if calibration else outputs

    def errors(self, predictions: Floats, observed: Observed, margin: float | None) -> Floats:
        return np.asarray(predictions - np.eye(self.n_scores)[observed.labels])
