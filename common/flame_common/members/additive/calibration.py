"""The slope and intercepts that turn an additive model's logits into risks."""

from dataclasses import asdict

import numpy as np

from flame_common.computations.additive import CalibrationGradient
from flame_common.members.additive.sums import Budget, Steps, rising_shares
from flame_common.numerics.curves import Additive, Floats
from flame_common.numerics.scores import softmax

_N_STEPS = 4
_ERROR_IN_A_CLASS = 0.03  # what is precise enough, as a share of the rarest class's patients
_LEAST_SHARE, _MOST_SHARE = 0.02, 0.15
_RESIDUAL_SCALE = 0.5**0.5  # no residual is longer than √2
_SLOPE_SCALE = 0.2  # small, so that clipping, which would bias the intercepts, is rare
_PRIOR_OF_INTERCEPTS, _PRIOR_OF_SLOPE = 1.0, 0.4  # standard deviations
_LEAST_SLOPE = 0.1


def calibration_share(budget: Budget, counts: Floats) -> float:
    needed = (budget.in_total(1) / (_ERROR_IN_A_CLASS * counts.min())) ** 2
    return float(np.clip(needed, _LEAST_SHARE, _MOST_SHARE))


def calibrate(
    model: Additive, covariance: Floats, counts: Floats, budget: Budget
) -> Steps[Additive]:
    """Newton steps. The Hessian is that of normal logits with mean 0 and this `covariance`."""
    n_classes = len(counts)
    logits = np.random.default_rng(0).multivariate_normal(
        np.zeros(n_classes), covariance, 2048, check_valid="ignore", method="eigh"
    )
    size = max(float(logits.std()) * n_classes**0.5, 1e-3)
    scales = np.append(np.full(n_classes, _RESIDUAL_SCALE), _SLOPE_SCALE / size)

    def calibrated(line: Floats) -> Additive:
        return Additive(model.knots, line[-1] * model.heights, line[:-1])

    line = np.append(_matching_intercepts(logits, counts / counts.sum()), 1)
    information = np.diag(
        np.append(np.full(n_classes, _PRIOR_OF_INTERCEPTS), _PRIOR_OF_SLOPE) ** -2
    )
    evidence = information @ line
    for share in rising_shares(calibration_share(budget, counts), _N_STEPS):
        total, noise = yield from budget.ask(
            CalibrationGradient,
            share,
            arrays=asdict(calibrated(line)),
            residual_scale=_RESIDUAL_SCALE,
            slope_scale=scales[-1] / line[-1],
        )
        hessian = counts.sum() * _mean_hessian(logits, line)
        gain = hessian * (scales / noise) ** 2
        information = information + gain @ hessian
        evidence = evidence + gain @ (total / scales + hessian @ line)
        target = np.linalg.solve(information, evidence)
        line = line + (target - line) / max(np.abs(target - line).max(), 1)
        line[-1] = max(line[-1], _LEAST_SLOPE)
    return calibrated(line)


def _matching_intercepts(logits: Floats, shares: Floats) -> Floats:
    intercepts = np.log(shares)
    for _ in range(30):
        intercepts += np.log(shares / softmax(logits + intercepts).mean(axis=0))
    return intercepts


def _mean_hessian(logits: Floats, line: Floats) -> Floats:
    """Of the log loss, by the intercepts and then the slope."""
    probabilities = softmax(line[-1] * logits + line[:-1])
    effects = np.dstack([np.tile(np.eye(logits.shape[1]), (len(logits), 1, 1)), logits])
    effects -= (probabilities[..., None] * effects).sum(axis=1, keepdims=True)
    flat = (np.sqrt(probabilities)[..., None] * effects).reshape(-1, effects.shape[2])
    return np.asarray(flat.T @ flat / len(logits))
