"""A site's losses and gradients for the linear member."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site import Rows, Session
from flame_common.linear_fitting import LinearLoss
from flame_common.requests import Answer
from flame_common.scores import log_of, softmax
from flame_common.splits import Part

Floats = NDArray[np.float64]


def _errors(rows: Rows, weights: NDArray[np.float32]) -> tuple[Floats, Floats]:
    """Each model's total log loss, and its errors as (rows, models, classes)."""
    inputs, own = rows.network_inputs[:, : len(weights) - 1], np.arange(len(rows.labels))
    scores = inputs @ weights[:-1].reshape(len(weights) - 1, -1)
    errors = softmax(scores.reshape(-1, *weights.shape[1:]).astype(np.float64) + weights[-1])
    is_known = rows.labels >= 0
    losses = is_known @ -log_of(errors[own, :, rows.labels])
    errors[own, :, rows.labels] -= 1
    errors[~is_known] = 0
    return losses, errors


@answer.register
def linear_loss(request: LinearLoss, session: Session) -> Answer:
    rows, weights = session.training_rows(request.refit), request.arrays["weights"]
    losses, errors = _errors(rows, weights)
    errors = errors.reshape(-1, weights[0].size)
    gradient = rows.network_inputs[:, : len(weights) - 1].T @ errors.astype(np.float32)
    return {
        "rows": len(rows.labels),
        "loss": losses,
        "validation_loss": _errors(session.rows(Part.VALIDATION), weights)[0] * (not request.refit),
        "gradient": np.vstack([gradient, errors.sum(axis=0)]).reshape(weights.shape),
    }
