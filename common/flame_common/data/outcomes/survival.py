"""The time to an event, perhaps with a competing one. Members give a score for each cause.

They learn under the proportional-odds likelihood (Bennett 1983) against the cohort's own life
table. It is a logistic loss with an offset, so one patient's part in any sum is bounded, which in
Cox's likelihood it is not. Calibration then fits grouped proportional hazards to the scores
(Prentice and Gloeckler 1978), with a baseline for each cause in each of a few wide intervals.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from flame_common.data.outcomes.base import Calibration, Floats, Observed, ScoredOutcome, Targets
from flame_common.numerics.scores import log_of

_LEAST_HAZARD = 0.01  # cumulative: an event at time zero must have a finite loss
_MOST_LOG_RATIO = 30.0
_LEAST_FOLLOWED = 0.1  # no patient stands for more than ten in the Brier score


class Survival(ScoredOutcome):
    max_curvature = 1 / 2
    slopes, slope_prior = (0.2, 2.6), 0.3

    kind: Literal["survival"] = "survival"
    time: str  # the column
    event: tuple[str, ...] = ()  # the target's values, as the study lists them
    competing: tuple[str, ...] = ()
    horizons: tuple[float, ...] = ()
    # Each interval includes its end, and the first starts at 0. Later follow-up is not used.
    ends: tuple[float, ...] = ()
    # The cohort's hazard of each cause over each whole interval, and that of being censored.
    hazards: tuple[tuple[float, ...], ...] = ()
    censoring: tuple[float, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"risk_{horizon:.12g}" for horizon in self.horizons)

    @property
    def n_scores(self) -> int:
        return 2 if self.competing else 1

    @property
    def n_offsets(self) -> int:
        return self.n_scores * len(self.ends)

    def is_sound(self) -> bool:
        return bool(
            self.ends
            and self.horizons
            and (np.diff(self.ends, prepend=0) > 0).all()
            and 0 < min(self.horizons) <= max(self.horizons) <= self.ends[-1]
            and len(self.hazards) == self.n_scores
            and all(len(own) == len(self.ends) for own in (*self.hazards, self.censoring))
            and np.min(self.hazards) > 0
        )

    def shift_between(self, before: Floats, after: Floats) -> Floats:
        old, new = (-np.log1p(-sizes[1:] / sizes.sum()) for sizes in (before, after))
        return np.asarray(np.log(new / old)).repeat(len(self.ends))

    def elapsed(self, times: Floats) -> Floats:
        """The share of each interval that has passed by each time."""
        widths = np.diff(self.ends, prepend=0)
        return np.asarray((1 + (times[:, None] - self.ends) / widths).clip(0, 1))

    def life_table(self, observed: Observed) -> tuple[NDArray[np.bool_], Floats]:
        """How each row leaves, as (rows, classes, intervals), and its share of each risk set.

        As in the actuarial method, a row with an event is at risk for that whole interval, so the
        event's time within it plays no part.
        """
        last = np.searchsorted(self.ends, observed.values)[:, None] == np.arange(len(self.ends))
        own = observed.labels[:, None] == np.arange(1 + self.n_scores)
        leaves = own[:, :, None] & last[:, None]
        return leaves, np.maximum(self.elapsed(observed.values), leaves[:, 1:].any(axis=1))

    def targets(self, observed: Observed) -> Targets:
        """By cause: the cohort's log odds of an event by the row's time, and whether it had one."""
        cumulative = self.elapsed(observed.values) @ np.transpose(self.hazards)
        log_odds = np.log(np.expm1(np.maximum(cumulative, _LEAST_HAZARD)))
        causes = np.where(observed.values <= self.ends[-1], observed.labels, 0)
        return np.stack([log_odds, causes[:, None] == 1 + np.arange(self.n_scores)], axis=1)

    def losses(self, outputs: Floats, targets: Targets) -> Floats:
        log_odds, events = outputs + targets[:, 0], targets[:, 1]
        losses = (1 + events) * np.logaddexp(0, log_odds) - events * log_odds
        return np.asarray(losses.sum(axis=1))

    def gradients(self, outputs: Floats, targets: Targets) -> Floats:
        events = targets[:, 1]
        return np.asarray((1 + events) * _logistic(outputs + targets[:, 0]) - events)

    def curvatures(self, outputs: Floats, targets: Targets) -> Floats:
        risks = _logistic(outputs + targets[:, 0])
        return np.asarray((1 + targets[:, 1]) * risks * (1 - risks))

    def predictions(self, outputs: Floats, calibration: Calibration | None) -> Floats:
        """The event's cumulative incidence at each horizon."""
        hazards = self._hazards(outputs, calibration or self.uncalibrated)
        total = hazards.sum(axis=1)
        # The chance of reaching an interval, times the event's share of those who leave in it.
        reach = np.exp(total - total.cumsum(axis=1)) * hazards[:, 0] / total
        shares = self.elapsed(np.array(self.horizons))
        risks = [(reach * -np.expm1(-total * share)).sum(axis=1) for share in shares]
        return np.column_stack(risks).clip(0, 1)

    def errors(self, predictions: Floats, observed: Observed, margin: float | None) -> Floats:
        """Those of the Brier score, weighted by the inverse chance of being still followed."""
        labels, times = observed.labels[:, None], observed.values[:, None]
        horizons = np.array(self.horizons)
        is_known = (labels > 0) | (times >= horizons)
        followed = np.maximum(self._followed(observed.values)[:, None], self._followed(horizons))
        errors = predictions - ((labels == 1) & (times <= horizons))
        errors *= np.sqrt(2 * is_known / followed / len(horizons))
        lengths = np.linalg.norm(errors, axis=-1, keepdims=True)
        return np.asarray(errors / np.maximum(lengths / 2**0.5, 1))

    def excess(
        self, scores: Floats, calibration: Calibration, observed: Observed
    ) -> tuple[Floats, Floats]:
        (leaves, at_risk), hazards = self.life_table(observed), self._hazards(scores, calibration)
        total = hazards.sum(axis=1, keepdims=True)
        shares, stays = hazards / total, np.exp(-total)
        chances = shares * (1 - stays)
        slopes = chances * (1 - shares) + shares * hazards * stays
        excess = at_risk[:, None] * chances - leaves[:, 1:]
        return excess.sum(axis=0).ravel(), (at_risk[:, None] * slopes).sum(axis=0).ravel()

    def calibrated_losses(
        self, scores: Floats, calibration: Calibration, observed: Observed
    ) -> Floats:
        (leaves, at_risk), hazards = self.life_table(observed), self._hazards(scores, calibration)
        total, events = hazards.sum(axis=1), leaves[:, 1:]
        chances = hazards * (-np.expm1(-total) / total)[:, None]
        survived = at_risk - events.any(axis=1)
        of_events = (events * log_of(chances)).sum(axis=(1, 2))
        return np.asarray((survived * total).sum(axis=1) - of_events)

    def _hazards(self, scores: Floats, calibration: Calibration) -> Floats:
        """As (rows, causes, intervals)."""
        baseline = np.exp(calibration.offsets).reshape(self.n_scores, -1) * self.hazards
        ratios = np.exp((calibration.slope * scores).clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO))
        return np.asarray(ratios[:, :, None] * baseline)

    def _followed(self, times: Floats) -> Floats:
        return np.asarray(np.exp(-self.elapsed(times) @ self.censoring).clip(_LEAST_FOLLOWED))


def _logistic(log_odds: Floats) -> Floats:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)
