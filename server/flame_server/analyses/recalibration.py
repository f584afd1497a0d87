"""Logistic recalibration (Cox, 1958): a slope on the log-odds, and an intercept for each class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.data.manifest import Calibration
from flame_common.errors import FlameError
from flame_common.numerics.scores import log_losses, log_of, softmax
from flame_common.system.terminal import counted, log

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Standard deviations of normal priors about no change. A few dozen patients say little about the
# slope, and may be perfectly separated; the intercepts are left almost free.
SLOPE_PRIOR, OFFSET_PRIOR = 0.5, 10.0
LEAST_SLOPE = 0.05  # a model that ranks the wrong way round is flattened, never reversed
_FOLDS = 10
_FEWEST_PATIENTS, ADVISED_PATIENTS = 2, 100  # of each class; Vergouwe et al., 2005, advise 100


def check_enough(labels: Indices, patients: Indices, classes: Sequence[str], source: str) -> None:
    count, name = min((len(set(patients[labels == at])), name) for at, name in enumerate(classes))
    has = f"{source} has {counted(count, 'patient')} of the class '{name}'"
    if count < _FEWEST_PATIENTS:
        raise FlameError(f"{has}. To recalibrate, give at least {_FEWEST_PATIENTS} of each class.")
    if count < ADVISED_PATIENTS:
        log.warning("%s, so a recalibration is rough. About %d are advised.", has, ADVISED_PATIENTS)


def fit(probabilities: Floats, labels: Indices) -> Calibration:
    from scipy.optimize import minimize  # slow to import

    logs, n_classes = log_of(probabilities), probabilities.shape[1]
    one_hot = np.eye(n_classes)[labels]
    unchanged = np.array([1.0] + [0.0] * n_classes)
    precision = np.array([SLOPE_PRIOR] + [OFFSET_PRIOR] * n_classes) ** -2

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        fitted, moved = softmax(weights[0] * logs + weights[1:]), weights - unchanged
        errors = fitted - one_hot
        loss = log_losses(labels, fitted).sum() + precision @ moved**2 / 2
        return loss, np.append((errors * logs).sum(), errors.sum(axis=0)) + precision * moved

    bounds = [(LEAST_SLOPE, np.inf)] + [(-np.inf, np.inf)] * n_classes
    found = minimize(loss_and_gradient, unchanged, jac=True, bounds=bounds, tol=1e-12).x
    return Calibration(slope=found[0], offsets=tuple(found[1:] - found[1]))


def folds_of(labels: Indices, patients: Indices) -> Indices:
    _, first_rows, patient = np.unique(patients, return_index=True, return_inverse=True)
    # Dealt class by class, so that every fold has its share of a rare one.
    order = np.lexsort((np.random.default_rng(0).random(len(first_rows)), labels[first_rows]))
    return (order.argsort() % _FOLDS)[patient]


def out_of_fold(probabilities: Floats, labels: Indices, patients: Indices) -> Floats:
    """Each row's probabilities under a recalibration that saw no row of its patient."""
    folds, recalibrated = folds_of(labels, patients), np.empty_like(probabilities)
    for fold in np.unique(folds):
        held = folds == fold
        recalibrated[held] = fit(probabilities[~held], labels[~held]).apply(probabilities[held])
    return recalibrated


def assess(
    probabilities: Floats, labels: Indices, patients: Indices, classes: Sequence[str]
) -> dict[str, Any]:
    one_hot = np.eye(len(classes))[labels]

    def means(shares: Floats) -> dict[str, float]:
        return dict(zip(classes, shares.mean(axis=0).tolist(), strict=True))

    def figures(risks: Floats) -> dict[str, Any]:
        squares = np.square(risks - one_hot).sum(axis=1).mean()
        return {
            "mean_risk": means(risks),
            "brier": float(squares / 2 if len(classes) == 2 else squares),  # as in scikit-learn
            "log_loss": float(log_losses(labels, risks).sum() / len(labels)),
        }

    fitted = fit(probabilities, labels)
    return {
        "slope": fitted.slope,
        "intercepts": dict(zip(classes, fitted.offsets, strict=True)),
        "observed": means(one_hot),
        "before": figures(probabilities),
        "cross_validated": figures(out_of_fold(probabilities, labels, patients)),
    }
