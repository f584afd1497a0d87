"""A number. Members learn the standardised target under Huber's loss."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flame_common.data.outcomes.base import Calibration, Floats, Observed, ScoredOutcome, Targets

COVERAGE = 0.9  # of the prediction interval
# A score of 2 is one standard deviation. The loss then has the slope and curvature of a log loss
# at even odds, so the members' step sizes and the gate's noise suit it.
_SCORES_A_DEVIATION = 2.0
_HUBER = 2.0  # in standard deviations: a larger error pulls no harder
_WIDEST_ERROR = 8.0  # the same for the offset, which removes the bias that Huber's loss leaves
_LEAST_VARIANCE = 0.02


class Continuous(ScoredOutcome):
    penalties = (0.1, 1.0, 10.0, 100.0, 1000.0)
    # A number tells more than a class does, so its models need less restraint.
    least_gain, dropout_share, persistence, pace = 0.25, 1 / 3, 3, 3.0
    slopes, slope_prior = (0.6, 1.4), 0.08

    kind: Literal["continuous"] = "continuous"
    mean: float = 0
    scale: float = Field(1, gt=0)
    # Values that many patients have and next to none pass, such as a test's full marks.
    floor: float | None = None
    ceiling: float | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("prediction",)

    @property
    def n_scores(self) -> int:
        return 1

    @property
    def unit(self) -> float:
        return self.scale

    def groups(self, observed: Observed) -> NDArray[np.intp]:
        return (observed.values > self.mean).astype(np.intp)

    def targets(self, observed: Observed) -> Targets:
        return (observed.values[:, None] - self.mean) / self.scale

    def losses(self, outputs: Floats, targets: Targets) -> Floats:
        errors = np.abs(outputs / _SCORES_A_DEVIATION - targets)[:, 0]
        held = np.minimum(errors, _HUBER)
        return np.asarray(held * (errors - held / 2))

    def gradients(self, outputs: Floats, targets: Targets) -> Floats:
        errors = outputs / _SCORES_A_DEVIATION - targets
        return np.asarray(errors.clip(-_HUBER, _HUBER) / _SCORES_A_DEVIATION)

    def curvatures(self, outputs: Floats, targets: Targets) -> Floats:
        """Those of the squared error, which bound Huber's from above."""
        return np.full_like(outputs, _SCORES_A_DEVIATION**-2)

    def dispersion(self, mean_loss: float) -> float:
        return min(max(2 * mean_loss, _LEAST_VARIANCE), 1)

    def predictions(self, outputs: Floats, calibration: Calibration | None) -> Floats:
        calibration = calibration or self.uncalibrated
        deviations = calibration.slope * outputs / _SCORES_A_DEVIATION + calibration.offsets
        return self._possible(self.mean + self.scale * deviations)

    def interval(self, predictions: Floats, margin: float) -> Floats:
        """A column of lower ends, and one of upper ends."""
        return self._possible(predictions + np.array([-margin, margin]))

    def errors(self, predictions: Floats, observed: Observed, margin: float | None) -> Floats:
        """In units of the interval, they are about as large as a classifier's."""
        errors = (predictions - observed.values[:, None]) / (margin or self.scale)
        return np.asarray((0.8 * errors).clip(-(2**0.5), 2**0.5))

    def excess(
        self, scores: Floats, calibration: Calibration, observed: Observed
    ) -> tuple[Floats, Floats]:
        errors = self._errors(scores, calibration, observed) / _WIDEST_ERROR
        return errors.clip(-1, 1).sum(axis=0), np.array([len(errors) / _WIDEST_ERROR])

    def calibrated_losses(
        self, scores: Floats, calibration: Calibration, observed: Observed
    ) -> Floats:
        return self._errors(scores, calibration, observed)[:, 0] ** 2 / 2

    def _errors(self, scores: Floats, calibration: Calibration, observed: Observed) -> Floats:
        return (self.predictions(scores, calibration) - observed.values[:, None]) / self.scale

    def _possible(self, values: Floats) -> Floats:
        return np.clip(values, self.floor, self.ceiling)
