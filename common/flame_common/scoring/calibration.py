"""The Brier score, and each class's calibration slope, intercept and observed over expected.

The slope is that of a logistic regression of the class on its predicted log-odds. The intercept
is that of the same regression with the slope held at 1 (Cox, 1958).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flame_common.computations.calibration import MAX_LOG_ODDS, CalibrationStep, RiskMoments
from flame_common.computations.evaluation import Score
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Ask
from flame_common.protocol.sums import Totals
from flame_common.scoring.logistic import NewtonFit
from flame_common.scoring.uncertainty import LEAST_SQUARES, Estimate, wald, wilson_interval

_MOST_STEPS, _MOST_EXACT_STEPS = 10, 50
_REACH = 4  # standard deviations of the log-odds; a narrow window needs little noise
# A rare, strong predictor puts a few rows far from the rest, and they set the slope. By Chebyshev's
# inequality, the window can be made to leave out no more than this many.
_MOST_BEYOND = 10
_LARGEST_SLOPE_ERROR = 10  # beyond it the classes are all but separated, or the risks all alike


@dataclass(frozen=True)
class ClassCalibration:
    mean_risk: float
    observed_expected: Estimate
    intercept: Estimate | None
    slope: Estimate | None
    line: tuple[float, float] | None  # the intercept that goes with the slope, and the slope


@dataclass(frozen=True)
class ModelCalibration:
    brier: Estimate
    by_class: dict[int, ClassCalibration]


def calibrate_classes(
    ask: Ask, score: Score, ranked: list[int], n_classes: int, patients: int, noise: float
) -> list[ModelCalibration]:
    """For each model of `score`, and the classes at `ranked`. `noise` is that of `pooled` sums."""
    is_mirrored = n_classes == 2 and bool(ranked)  # as in `rank_classes`
    ranked = [1] if is_mirrored else ranked
    fields: dict[str, Any] = {"members": score.members, "ranked": ranked}
    sums = ask(RiskMoments(arrays=score.arrays, **fields))
    rows, models = max(float(sums["rows"]), 1), range(score.n_models)
    fits = {c: [_Fits(sums, c, model, noise) for model in models] for c in ranked}
    for _ in range(_MOST_STEPS if noise else _MOST_EXACT_STEPS):
        if not (going := [c for c in ranked if not all(each.are_done for each in fits[c])]):
            break
        arrays = dict(score.arrays)
        for c in going:
            arrays[f"windows {c}"] = np.array([each.window for each in fits[c]])
            arrays[f"lines {c}"] = np.array([each.line.point for each in fits[c]])
            arrays[f"shifts {c}"] = np.array([each.shift.point for each in fits[c]])
        request = CalibrationStep(arrays=arrays, **fields | {"ranked": going})
        totals = ask(request)
        for c in going:
            for each in fits[c]:
                each.step(request, totals)

    found, rows_a_patient = [], max(rows / patients, 1)
    for model in models:
        by_class = {c: fits[c][model].figures(rows_a_patient) for c in ranked}
        if is_mirrored:
            by_class[0] = fits[1][model].figures(rows_a_patient, of_others=True)
        brier = _mean_error(sums["errors"][model], rows, patients, noise)
        # As in scikit-learn: from 0 to 1 with two classes, and to 2 with more.
        found.append(ModelCalibration(brier if n_classes == 2 else brier.times(2), by_class))
    return found


def _mean_error(sums: Floats, rows: float, patients: int, noise: float) -> Estimate:
    """Wilson's interval at the size that gives the errors' variance, as they are skewed alike."""
    mean = float(np.clip(sums[0] / rows, 0, 1))
    variance = max(max(sums[1] - rows * mean**2, noise) / rows, LEAST_SQUARES / patients)
    size = patients * max(mean * (1 - mean) / variance, 1)
    return Estimate(mean, list(wilson_interval(mean * size, size, noise / rows)))


class _Fits:
    """Both regressions for one class under one model, started from the `RiskMoments`."""

    def __init__(self, sums: Totals, index: int, model: int, noise: float) -> None:
        self._index, self._model, self._noise = index, model, noise
        self._totals = np.maximum(sums[f"totals {index}"], 1)
        self._risks = sums[f"risks {index}"][model]
        self._squared_risks = float(sums[f"squared risks {index}"][model])

        rows, means = self._totals.sum(), sums[f"log odds {index}"][model] / self._totals
        mean = float(np.clip(means @ self._totals / rows, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        # Variance that the noise could hide is taken to be there.
        hidden = (3 * noise * MAX_LOG_ODDS * (MAX_LOG_ODDS + abs(mean)) + 1e-6) / rows
        squares = sums[f"squared log odds {index}"][model] / rows + hidden
        deviations = max(_REACH, (rows / _MOST_BEYOND) ** 0.5)
        reach = deviations * max(squares - mean**2, hidden) ** 0.5 if noise else np.inf
        self.window = np.clip([mean - reach, mean + reach], -MAX_LOG_ODDS, MAX_LOG_ODDS)
        self._half_width = float(self.window[1] - self.window[0]) / 2

        # The discriminant's line, which is right for normal log-odds.
        within = max(squares - means**2 @ self._totals / rows, hidden)
        slope = np.clip((means[1] - means[0]) / within, -1, 1)
        odds = np.log(self._totals[1] / self._totals[0])
        at_centre = odds + slope * (self.window.mean() - means.mean())
        self.line = NewtonFit(np.array([at_centre, slope * self._half_width]), noise)
        expected = np.clip(self._risks.sum(), 0.5, rows - 0.5)
        self.shift = NewtonFit(np.array([odds - np.log(expected / (rows - expected))]), noise)

    @property
    def are_done(self) -> bool:
        return self.line.is_done and self.shift.is_done

    def step(self, request: CalibrationStep, totals: Totals) -> None:
        for name, fit in (("line", self.line), ("shift", self.shift)):
            loss, gradient, curvature = (
                totals[f"{name} {part} {self._index}"][self._model]
                for part in ("loss", "gradient", "curvature")
            )
            bounds = np.asarray(request.of_class(self._index)[f"{name} loss"].bound)
            fit.step(loss, gradient, curvature, bounds[self._model])

    def figures(self, rows_a_patient: float, *, of_others: bool = False) -> ClassCalibration:
        """`of_others` gives those of the other of two classes."""
        rows, observed = self._totals.sum(), self._totals[1]
        expected, own, squares = self._risks.sum(), self._risks[1], self._squared_risks
        if of_others:
            own, squares = self._totals[0] - self._risks[0], rows - 2 * expected + squares
            observed, expected = rows - observed, rows - expected
        expected = np.clip(expected, max(self._noise, 1e-6), rows)
        ratio = observed / expected
        # The delta method for a ratio of two sums over the same rows.
        residuals = (observed - 2 * ratio * own + ratio**2 * squares) * rows_a_patient
        variance = max(residuals, LEAST_SQUARES * rows_a_patient**2) / observed**2
        variance += self._noise**2 * (observed**-2 + 2 * expected**-2)
        interval = np.exp(wald(np.log(ratio), variance).interval).tolist()

        intercept = slope = line = None
        sign = -1 if of_others else 1
        if of_shift := self.shift.variance(rows_a_patient):
            intercept = wald(self.shift.point[0], of_shift).times(sign)
        of_line = self.line.variance(rows_a_patient)
        if of_line and of_line**0.5 / self._half_width < _LARGEST_SLOPE_ERROR:
            slope = wald(self.line.point[1], of_line).times(1 / self._half_width)
            line = sign * (self.line.point[0] - slope.value * self.window.mean()), slope.value
        return ClassCalibration(
            float(expected / rows), Estimate(float(ratio), interval), intercept, slope, line
        )
