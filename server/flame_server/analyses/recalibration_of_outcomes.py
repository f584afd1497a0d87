"""Recalibrating a model of a time or a number to one table: a slope and an offset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flame_common.data.outcomes import Calibration, Continuous, Survival
from flame_common.data.outcomes.base import Floats, Observed
from flame_common.data.outcomes.continuous import COVERAGE
from flame_common.data.outcomes.recalibrating import log_hazards, recalibrated
from flame_common.errors import FlameError
from flame_common.numerics.counts import count_patients
from flame_common.scoring.outcomes import score_predictions
from flame_common.scoring.outcomes.follow_up import LifeTable, intervals_of
from flame_common.system.terminal import counted, log
from flame_server.analyses.recalibration import (
    ADVISED_PATIENTS,
    LEAST_SLOPE,
    OFFSET_PRIOR,
    SLOPE_PRIOR,
    Indices,
    folds_of,
)

_FEWEST = 10  # patients, or events: a 90% interval needs nine errors


@dataclass(frozen=True)
class Recalibrating:
    outcome: Survival | Continuous
    observed: Observed
    patients: Indices
    predictions: Floats  # the fused model's

    def check_enough(self, source: str) -> None:
        counts, who = np.ones(len(self.patients), bool), ""
        if isinstance(self.outcome, Survival):
            if not (known := self._known_states()):
                raise FlameError(f"Nobody in {source} is followed to a horizon of the model.")
            counts, who = known[max(known)][0], " with the event by the last horizon"
        size = count_patients(self.patients[counts])
        has = f"{source} has {counted(size, 'patient')}{who}"
        if size < _FEWEST:
            raise FlameError(f"{has}. To recalibrate, give at least {_FEWEST}.")
        if size < ADVISED_PATIENTS:
            log.warning(
                "%s, so a recalibration is rough. About %d are advised.", has, ADVISED_PATIENTS
            )

    def assess(self) -> dict[str, Any]:
        """The line, a number's new `margin`, and the figures under them by cross-validation."""
        folds, after = folds_of(self.observed.labels, self.patients), self.predictions.copy()
        for fold in np.unique(folds):
            line = self._among(folds != fold).fit()
            after[folds == fold] = recalibrated(self.outcome, line, self.predictions[folds == fold])
        margin = interval = None
        if isinstance(self.outcome, Continuous):
            errors = np.abs(after[:, 0] - self.observed.values)
            share = min(COVERAGE * (1 + 1 / len(errors)), 1)
            margin = max(float(np.quantile(errors, share)), 1e-9 * self.outcome.scale)
            interval = self.outcome.interval(after, margin)
        figures = score_predictions(self.outcome, self.observed, self.patients, after, interval)
        return {
            **self.fit().model_dump(),
            "margin": margin,
            "cross_validated": figures["models"]["fused"],
        }

    def fit(self) -> Calibration:
        return self._fit_risks() if isinstance(self.outcome, Survival) else self._fit_number()

    def _among(self, kept: Any) -> "Recalibrating":
        observed = Observed(self.observed.labels[kept], self.observed.values[kept])
        return replace(
            self,
            observed=observed,
            patients=self.patients[kept],
            predictions=self.predictions[kept],
        )

    def _fit_number(self) -> Calibration:
        """Least squares, with the slope drawn a little towards 1."""
        predicted, values = self.predictions[:, 0], self.observed.values
        centred, errors = predicted - predicted.mean(), values - predicted
        prior = errors.var() / SLOPE_PRIOR**2 + 1e-300
        slope = max(1 + centred @ errors / (centred @ centred + prior), LEAST_SLOPE)
        return Calibration(slope=slope, offsets=(values.mean() - slope * predicted.mean(),))

    def _known_states(self) -> dict[int, tuple[Any, Floats]]:
        """By each horizon that anyone reaches: who is a case, and the weights for censoring."""
        assert isinstance(self.outcome, Survival)
        (labels, times), found = self.observed, {}
        cuts = np.union1d(times, self.outcome.horizons)
        intervals = intervals_of(self.observed, cuts)
        counts = np.zeros((1 + self.outcome.n_scores, len(cuts) + 1))
        np.add.at(counts, (labels, intervals), 1)
        table = LifeTable(counts, overlap=np.zeros(len(cuts) + 1))
        for column, horizon in enumerate(self.outcome.horizons):
            if table.reaching[(last := int(cuts.searchsorted(horizon))) + 1]:
                weights = table.weights(last)[intervals] * ((labels > 0) | (times >= horizon))
                found[column] = (labels == 1) & (times <= horizon), weights / weights.mean()
        return found

    def _fit_risks(self) -> Calibration:
        """The slope of a weighted binomial regression over all horizons, which count as one, and
        the offset at which the mean risk over them is the observed one."""
        from scipy.optimize import brentq, minimize  # slow to import

        if not (known := self._known_states()):
            return Calibration(slope=1, offsets=(0.0,))
        cases, weights = map(np.column_stack, zip(*known.values(), strict=True))
        scores, weights = log_hazards(self.predictions[:, list(known)]), weights / len(known)
        precision = np.array([SLOPE_PRIOR, OFFSET_PRIOR]) ** -2

        def loss(line: Floats) -> float:
            hazards = np.exp((line[0] * scores + line[1]).clip(-30, 30))
            losses = np.where(cases, -np.log(-np.expm1(-hazards)), hazards)
            return float((weights * losses).sum() + precision @ (line - (1, 0)) ** 2 / 2)

        slope = minimize(loss, (1, 0), bounds=[(LEAST_SLOPE, None), (None, None)]).x[0]
        observed = np.clip((weights * cases).mean() * len(known), 1e-6, 1 - 1e-6)

        def excess(offset: float) -> float:
            return float(
                -np.expm1(-np.exp((slope * scores + offset).clip(max=30))).mean() - observed
            )

        reach = 40 * (1 + slope)  # beyond any score
        return Calibration(slope=slope, offsets=(brentq(excess, -reach, reach),))
