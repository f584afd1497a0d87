"""A site's losses, gradients and Hessian for the linear member."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
from flame_common.computations.linear import HessianForm, LinearLoss, n_blocks
from flame_common.data.splits import Part
from flame_common.numerics.newton import Floats
from flame_common.numerics.scores import log_of, softmax
from flame_common.protocol.requests import MAX_LOSS, Answer


@answer.register
def linear_loss(request: LinearLoss, session: Session) -> Answer:
    weights = request.arrays["weights"]
    found = _loss_and_gradient(session.training_rows(request.refit), weights)
    if request.with_validation:
        validation = session.rows(Part.VALIDATION)
        found["validation_loss"] = _losses(validation, _probabilities(validation, weights))
    if request.hessian:
        found["hessian"] = _hessian(session.rows(Part.TRAIN), weights[:, :1], request.hessian)
    return found


def _loss_and_gradient(rows: Rows, weights: NDArray[np.float32]) -> dict[str, Floats]:
    errors = _probabilities(rows, weights)
    found = {"loss": _losses(rows, errors)}
    errors[np.arange(len(errors)), :, rows.labels] -= 1
    errors = errors.reshape(-1, weights[0].size)
    slopes = rows.network_inputs[:, : len(weights) - 1].T @ errors.astype(np.float32)
    found["gradient"] = np.vstack([slopes, errors.sum(axis=0)]).reshape(weights.shape)
    return found


def _probabilities(rows: Rows, weights: NDArray[np.float32]) -> Floats:
    """As (rows, models, classes)."""
    scores = rows.network_inputs[:, : len(weights) - 1] @ weights[:-1].reshape(-1, weights[0].size)
    return softmax(scores.reshape(-1, *weights.shape[1:]).astype(np.float64) + weights[-1])


def _losses(rows: Rows, probabilities: Floats) -> Floats:
    own = probabilities[np.arange(len(rows.labels)), :, rows.labels]
    return np.asarray(np.minimum(-log_of(own), MAX_LOSS).sum(axis=0))


def _hessian(rows: Rows, weights: NDArray[np.float32], form: HessianForm) -> Floats:
    inputs = np.ones((len(rows.labels), len(weights)))
    inputs[:, :-1] = rows.network_inputs[:, : len(weights) - 1]
    probabilities = _probabilities(rows, weights)[:, 0, : n_blocks(rows.setup.inputs)].T
    variances = probabilities * (1 - probabilities)
    if form == "diagonal":
        return variances @ inputs**2
    upper = np.triu_indices(len(weights))
    weighted = (inputs * np.sqrt(variance)[:, None] for variance in variances)
    return np.array([(block.T @ block)[upper] for block in weighted])
