"""A site's losses, gradients and Hessian for the linear member."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
from flame_common.computations.linear import HessianForm, LinearLoss, n_blocks
from flame_common.data.splits import Part
from flame_common.numerics.newton import Floats
from flame_common.protocol.requests import MAX_LOSS, Answer

_ROWS_AT_ONCE = 2048  # a float64 copy of all a large site's inputs would be slow to fill


@answer.register
def linear_loss(request: LinearLoss, session: Session) -> Answer:
    weights = request.arrays["weights"]
    found = _loss_and_gradient(session.training_rows(request.refit), weights)
    if request.with_validation:
        validation = session.rows(Part.VALIDATION)
        found["validation_loss"] = _losses(validation, _outputs(validation, weights))
    if request.hessian:
        found["hessian"] = _hessian(session.rows(Part.TRAIN), weights[:, :1], request.hessian)
    return found


def _loss_and_gradient(rows: Rows, weights: NDArray[np.float32]) -> dict[str, Floats]:
    outcome, outputs = rows.setup.inputs.outcome, _outputs(rows, weights)
    errors = np.hstack([outcome.gradients(own, rows.targets) for own in outputs])
    slopes = rows.network_inputs[:, : len(weights) - 1].T @ errors.astype(np.float32)
    gradient = np.vstack([slopes, errors.sum(axis=0)]).reshape(weights.shape)
    return {"loss": _losses(rows, outputs), "gradient": gradient}


def _outputs(rows: Rows, weights: NDArray[np.float32]) -> Floats:
    """As (models, rows, scores)."""
    scores = rows.network_inputs[:, : len(weights) - 1] @ weights[:-1].reshape(-1, weights[0].size)
    by_model = scores.reshape(-1, *weights.shape[1:]).astype(np.float64) + weights[-1]
    return rows.setup.inputs.outcome.outputs(by_model).swapaxes(0, 1)


def _losses(rows: Rows, outputs: Floats) -> Floats:
    outcome = rows.setup.inputs.outcome
    losses = np.column_stack([outcome.losses(own, rows.targets) for own in outputs])
    return np.asarray(np.minimum(losses, MAX_LOSS).sum(axis=0))


def _hessian(rows: Rows, weights: NDArray[np.float32], form: HessianForm) -> Floats:
    schema, outputs, size = rows.setup.inputs, _outputs(rows, weights)[0], len(weights)
    variances = schema.outcome.curvatures(outputs, rows.targets)[:, : n_blocks(schema)].T
    total = np.zeros((len(variances), size) if form == "diagonal" else (len(variances), size, size))
    for first in range(0, len(outputs), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        inputs = np.ones((len(outputs[part]), size))
        inputs[:, :-1] = rows.network_inputs[part, : size - 1]
        if form == "diagonal":
            total += variances[:, part] @ inputs**2
            continue
        for block, variance in zip(total, variances[:, part], strict=True):
            weighted = inputs * np.sqrt(variance)[:, None]
            block += weighted.T @ weighted
    return total if form == "diagonal" else total[:, *np.triu_indices(size)]
