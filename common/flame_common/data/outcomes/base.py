"""All that members, fusion and predictions need to know of a kind of outcome.

A member gives each row *scores*. Its *outputs* are the probabilities that those stand for, or for
other kinds than classes the scores themselves. Calibrated, outputs become *predictions*, which
fuse by averaging.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.scores import log_of, softmax
from flame_common.study import Settings

Floats = NDArray[np.float64]
Targets = NDArray[Any]  # in an outcome's own form, with the rows on the first axis


class Observed(NamedTuple):
    labels: NDArray[np.intp]  # positions among the schema's classes
    values: Floats  # each row's time or number


class Calibration(Settings):
    """A member's scores are multiplied by the slope, and the offsets are added."""

    slope: float
    offsets: tuple[float, ...]

    def apply(self, probabilities: Floats) -> Floats:
        """To the probabilities of classes, whose scores are their logarithms."""
        return softmax(self.slope * log_of(probabilities) + self.offsets)

    @classmethod
    def mean_of(cls, several: Sequence["Calibration"]) -> "Calibration":
        offsets = np.mean([each.offsets for each in several], axis=0).tolist()
        return cls(slope=float(np.mean([each.slope for each in several])), offsets=offsets)

    def then(self, other: "Calibration") -> "Calibration":
        """With the other's slope multiplied in, and its offsets added."""
        offsets = np.add(self.offsets, other.offsets).tolist()
        return Calibration(slope=self.slope * other.slope, offsets=offsets)


class Outcome(Settings):
    # No second derivative of a row's loss is larger. No first derivative is beyond ±1.
    max_curvature: ClassVar[float] = 1 / 4
    # The L2 penalties among which the linear member chooses.
    penalties: ClassVar[tuple[float, ...]] = (1.0, 10.0, 100.0, 1000.0)
    least_gain: ClassVar[float] = 2.0  # of a tree's split, as twice a log-likelihood ratio
    dropout_share: ClassVar[float] = 1.0  # of a network's usual dropout
    persistence: ClassVar[int] = 1  # multiplies a network's usual rounds and patience
    pace: ClassVar[float] = 1.0  # multiplies its usual learning rate under SGD

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Of the predictions' columns."""

    @property
    @abstractmethod
    def n_scores(self) -> int: ...

    @property
    def n_free_scores(self) -> int:
        """How many of the last scores trees must learn. The others can stay at zero."""
        return self.n_scores

    @property
    def n_offsets(self) -> int:
        return self.n_scores

    @property
    def unit(self) -> float:
        """A large change in a prediction."""
        return 1.0

    def groups(self, observed: Observed) -> NDArray[np.intp]:
        """Each row's class, or one of two, by which a network's cut-offs are placed."""
        return observed.labels

    def shift_between(self, before: Floats, after: Floats) -> Floats:
        """What to add to a calibration's offsets when the classes' sizes change."""
        return np.zeros(self.n_offsets)

    def is_sound(self) -> bool:
        """Whether the parts of a stored outcome fit together."""
        return True

    @abstractmethod
    def targets(self, observed: Observed) -> Targets: ...

    @abstractmethod
    def outputs(self, scores: Floats) -> Floats: ...

    @abstractmethod
    def outputs_of(self, predictor: Any) -> Callable[[NDArray[np.float32]], Floats]:
        """The predictor's method that gives outputs."""

    @abstractmethod
    def losses(self, outputs: Floats, targets: Targets) -> Floats:
        """Each row's negative log-likelihood."""

    @abstractmethod
    def gradients(self, outputs: Floats, targets: Targets) -> Floats:
        """The derivative of each row's loss by each of its scores."""

    @abstractmethod
    def curvatures(self, outputs: Floats, targets: Targets) -> Floats:
        """The second derivatives."""

    def dispersion(self, mean_loss: float) -> float:
        """What a difference in loss must be divided by, to be a log-likelihood ratio."""
        return 1.0

    @abstractmethod
    def predictions(self, outputs: Floats, calibration: Calibration | None) -> Floats: ...

    @abstractmethod
    def errors(self, predictions: Floats, observed: Observed, margin: float | None) -> Floats:
        """Fusion minimises their squares. A row's are at most √2 long, as in the Brier score."""


class ScoredOutcome(Outcome):
    """One whose scores are zero for the average patient, and are a member's outputs as they are."""

    slopes: ClassVar[tuple[float, float]]  # the range that calibration searches
    slope_prior: ClassVar[float]  # the standard deviation of the slope's logarithm

    def outputs(self, scores: Floats) -> Floats:
        return scores

    def outputs_of(self, predictor: Any) -> Callable[[NDArray[np.float32]], Floats]:
        scores: Callable[[NDArray[np.float32]], Floats] = predictor.scores
        return scores

    @property
    def uncalibrated(self) -> Calibration:
        return Calibration(slope=1, offsets=(0.0,) * self.n_offsets)

    @abstractmethod
    def excess(
        self, scores: Floats, calibration: Calibration, observed: Observed
    ) -> tuple[Floats, Floats]:
        """For each offset, expected less observed over the rows, and its derivative by the offset.

        A row adds at most 1 to each.
        """

    @abstractmethod
    def calibrated_losses(
        self, scores: Floats, calibration: Calibration, observed: Observed
    ) -> Floats:
        """Each row's negative log-likelihood under its calibrated prediction."""
