"""A continuous model's figures, in the target's own unit.

Sums need a bound. Each is set at twice a level that fewer than `min_patients` rows pass, so only a
few far outliers can be held back, and the figures say if any were. Rows at hand all count in full.
"""

from typing import Any

import numpy as np

from flame_common.computations import outcome_figures as requests
from flame_common.data.outcomes import Continuous
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Ask
from flame_common.protocol.sums import Totals
from flame_common.scoring.figures import CalibrationPoints
from flame_common.scoring.outcomes.figures import OF_A_NUMBER, Sample, stored
from flame_common.scoring.outcomes.ranks import find_ranks
from flame_common.scoring.uncertainty import Estimate, Z, wald, wilson_interval

_MOST_DOUBLINGS = 60
_FIRST_LEVEL = 1.5  # standard deviations of the target
_NEVER = 1e100  # a level that nobody passes: asking about one twice would average its noise
_PATIENTS_A_BIN, _FEWEST_BINS = 40, 3


def no_figures() -> dict[str, Any]:
    return stored(dict.fromkeys(OF_A_NUMBER)) | {"width": None}


def score_continuous(
    ask: Ask, about: requests.CountScored, outcome: Continuous, margin: float | None, sample: Sample
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Each model's figures, and the further keys of `OutcomeFigures`."""
    limits = _limits(ask, about, outcome, margin, sample)
    arrays, noise = about.arrays | {"limits": limits}, sample.pooled_noise
    sums = ask(requests.ErrorMoments(arrays=arrays, members=about.members))
    # Until they are stored, all are in units of their limits.
    rows = max(float(sums["rows"]), 1)
    means, floor = sums["sums"] / rows, (noise + 1e-18) / rows
    variances = sums["squares"] / rows - means**2
    covariances = sums["products"] / rows - means[0] * means[1]
    together, blur = _reconciled(means, variances, covariances, limits)
    squared, variances[2] = np.maximum(together[:-1], floor), together[-1]
    variances = np.maximum(variances, floor)
    tilts = covariances / variances[1]
    arrays |= {"centres": np.array([*means, squared, tilts]), "ratios": squared / variances[2]}
    n_bins = int(np.clip(sample.patients // _PATIENTS_A_BIN, _FEWEST_BINS, requests.MOST_BINS))
    arrays |= find_ranks(ask, about, 1, sample)
    second = ask(requests.ErrorScatter(arrays=arrays, members=about.members, n_bins=n_bins))
    scatters = np.maximum(second["scatter"], noise * requests.MOST_SCATTER)

    def of_mean(scatter: float, noises: float = 1) -> float:
        """The variance of a mean. `noises` is that of its sum's noise, in units of one sum's."""
        return (max(scatter, 0) * sample.rows_a_patient + noises * noise**2) / rows**2

    def figures(at: int) -> dict[str, Any]:
        (error, prediction, value), mse = limits[:, at], squared[at]
        mae, ratio = max(sums["absolute"][at] / rows, 0), mse / variances[2, at]
        estimates: dict[str, Estimate | None] = dict.fromkeys(OF_A_NUMBER)
        of_mse = of_mean(scatters[0, at], blur[at, at])
        estimates["rmse"] = _by_logs(mse**0.5, of_mse / (2 * mse) ** 2).times(error)
        of_mae = of_mean(rows * (mse - mae**2)) / max(mae, floor) ** 2
        estimates["mae"] = _by_logs(mae, of_mae).times(error)
        of_bias = of_mean(rows * variances[0, at])
        estimates["calibration_intercept"] = wald(means[0, at], of_bias).times(error)
        if variances[2, at] > 3 * floor:
            noises = blur[at, at] - 2 * ratio * blur[at, -1] + ratio**2 * blur[-1, -1]
            of_ratio = of_mean(scatters[1, at], noises) / mse**2
            estimates["r2"] = _plus_one(_by_logs(ratio, of_ratio).times(-((error / value) ** 2)))
        if variances[1, at] > 3 * floor:
            of_tilt = of_mean(scatters[2, at], 1 + tilts[at] ** 2) / variances[1, at] ** 2
            tilt = wald(tilts[at], of_tilt).times(error / prediction)
            estimates["calibration_slope"] = _plus_one(tilt)
        width = None
        if at == about.n_models - 1 and sums["with interval"] > rows / 2:
            share, size = float(np.clip(sums["covered"] / rows, 0, 1)), sample.patients
            interval = wilson_interval(share * size, size, noise / rows)
            estimates["coverage"] = Estimate(share, list(interval))
            width = float(2 * error * sums["width"] / rows)
        return stored(estimates) | {"width": width}

    return list(map(figures, range(about.n_models))), {
        "curves": {"prediction": {"calibration": _points(second, limits[:, -1], outcome, sample)}},
        "deviation": float(variances[2, -1] ** 0.5 * limits[2, -1]),
        "is_clipped": bool(sums["held"] > max(0.5, 3 * noise)),
    }


def _reconciled(
    means: Floats, variances: Floats, covariances: Floats, limits: Floats
) -> tuple[Floats, Floats]:
    """Each model's mean squared error and then the values' variance, by least squares; and the
    covariance of their noise, in units of one sum's.

    The variance less a model's squared error also follows from its predictions' sums. For a skewed
    target those have far lower limits, and so far less noise, than either square.
    """
    error, prediction, value = limits / limits[2, 0]
    squared = variances[0] + means[0] ** 2
    explained = prediction * (prediction * variances[1] + 2 * error * covariances)
    explained -= (error * means[0]) ** 2
    noises = prediction * np.hypot(prediction, 2 * error)
    equations = np.block(
        [
            [np.eye(len(error)), np.zeros((len(error), 1))],
            [np.zeros((len(error),) * 2), value[:, None]],
            [np.diag(-(error**2) / noises), 1 / noises[:, None]],
        ]
    )
    inverse = np.linalg.pinv(equations)
    return inverse @ np.concatenate(
        [squared, variances[2], explained / noises]
    ), inverse @ inverse.T


def _by_logs(value: float, variance: float) -> Estimate:
    """`variance` is that of the logarithm."""
    half = min(Z * variance**0.5, 20)
    return Estimate(value, [value * np.exp(-half), value * np.exp(half)])


def _plus_one(estimate: Estimate) -> Estimate:
    return Estimate(1 + estimate.value, [1 + end for end in estimate.interval])


def _limits(
    ask: Ask, about: requests.CountScored, outcome: Continuous, margin: float | None, sample: Sample
) -> Floats:
    first = _FIRST_LEVEL * outcome.scale
    levels = np.outer([margin or first, first, first], np.ones(about.n_models))
    is_open = np.ones(levels.shape, bool)
    is_open[2, 1:] = False  # the values are the same for every model
    for _ in range(_MOST_DOUBLINGS):
        arrays = about.arrays | {"limits": np.where(is_open, levels, _NEVER)}
        counts = ask(requests.CountBeyond(arrays=arrays, members=about.members))["beyond"]
        if not (is_open := is_open & (counts >= sample.fewest)).any():
            break
        levels[is_open] *= 2
    levels[2] = levels[2, 0]
    return 2 * levels


def _points(sums: Totals, limits: Floats, outcome: Continuous, sample: Sample) -> CalibrationPoints:
    noise = sample.cell_noise
    kept = sums["bin rows"] >= 2 * sample.fewest + 3 * noise
    rows, (errors, squares) = sums["bin rows"][kept], sums["bin errors"][:, kept]
    predicted = outcome.mean + limits[1] * sums["bin predictions"][kept] / rows
    observed = predicted + limits[0] * errors / rows
    scatter = np.maximum(squares - errors**2 / rows, noise)
    half = Z * limits[0] * np.sqrt(scatter * sample.rows_a_patient + noise**2) / rows
    return {
        "predicted": predicted.tolist(),
        "observed": observed.tolist(),
        "low": (observed - half).tolist(),
        "high": (observed + half).tolist(),
        "rows": np.rint(rows).astype(int).tolist(),
    }
