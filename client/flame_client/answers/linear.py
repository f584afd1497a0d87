"""A site's losses, gradients and Hessian for the linear member, or the additive one."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.kept import latest
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.linear import CurveLoss, HessianForm, LinearLoss, n_blocks
from flame_common.data.splits import Part
from flame_common.members.additive.terms import counted_terms
from flame_common.numerics.curves import terms_at
from flame_common.numerics.newton import Floats
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import MAX_LOSS, Answer

_ROWS_AT_ONCE = 2048  # a float64 copy of all a large site's inputs would be slow to fill


class _Design(NamedTuple):
    rows: Rows
    columns: NDArray[np.float32]  # that the model is linear in


@answer.register
def linear_loss(request: LinearLoss, session: Session) -> Answer:
    weights = request.arrays["weights"]

    def with_columns(rows: Rows) -> _Design:
        if isinstance(request, CurveLoss):
            return _Design(rows, _term_values(request, session, rows))
        return _Design(rows, rows.network_inputs[:, : len(weights) - 1])

    found = _loss_and_gradient(with_columns(session.training_rows(request.refit)), weights)
    if request.with_validation:
        validation = with_columns(session.rows(Part.VALIDATION))
        found["validation_loss"] = _losses(validation.rows, _outputs(validation, weights))
    if request.hessian:
        training = with_columns(session.rows(Part.TRAIN))
        found["hessian"] = _hessian(training, weights[:, :1], request.hessian)
    return found


def _term_values(request: CurveLoss, session: Session, rows: Rows) -> NDArray[np.float32]:
    schema, quantiles, gaps = rows.setup.inputs, request.arrays["quantiles"], request.arrays["gaps"]
    key = quantiles.tobytes(), gaps.tobytes(), request.degree
    count = partial(counted_terms, schema, quantiles, gaps, request.degree)
    terms = latest(session.whole.kept, CurveLoss, key, count)
    if len(terms.inputs) != len(request.arrays["weights"]) - 1:
        raise RefusalError(Reason.REQUEST, "A request's weights do not fit its terms.")

    def values() -> NDArray[np.float32]:
        inputs = rows.inputs(standardised=False)
        return terms_at(inputs, terms.knots, terms.inputs, terms.heights).astype(np.float32)

    return latest(rows.kept, CurveLoss, key, values)


def _loss_and_gradient(design: _Design, weights: NDArray[np.float32]) -> dict[str, Floats]:
    rows, columns = design
    outcome, outputs = rows.setup.inputs.outcome, _outputs(design, weights)
    errors = np.hstack([outcome.gradients(own, rows.targets) for own in outputs])
    slopes = columns.T @ errors.astype(np.float32)
    gradient = np.vstack([slopes, errors.sum(axis=0)]).reshape(weights.shape)
    return {"loss": _losses(rows, outputs), "gradient": gradient}


def _outputs(design: _Design, weights: NDArray[np.float32]) -> Floats:
    """As (models, rows, scores)."""
    scores = design.columns @ weights[:-1].reshape(-1, weights[0].size)
    by_model = scores.reshape(-1, *weights.shape[1:]).astype(np.float64) + weights[-1]
    return design.rows.setup.inputs.outcome.outputs(by_model).swapaxes(0, 1)


def _losses(rows: Rows, outputs: Floats) -> Floats:
    outcome = rows.setup.inputs.outcome
    losses = np.column_stack([outcome.losses(own, rows.targets) for own in outputs])
    return np.asarray(np.minimum(losses, MAX_LOSS).sum(axis=0))


def _hessian(design: _Design, weights: NDArray[np.float32], form: HessianForm) -> Floats:
    rows, columns = design
    schema, outputs, size = rows.setup.inputs, _outputs(design, weights)[0], len(weights)
    variances = schema.outcome.curvatures(outputs, rows.targets)[:, : n_blocks(schema)].T
    total = np.zeros((len(variances), size) if form == "diagonal" else (len(variances), size, size))
    for first in range(0, len(outputs), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        inputs = np.ones((len(outputs[part]), size))
        inputs[:, :-1] = columns[part]
        if form == "diagonal":
            total += variances[:, part] @ inputs**2
            continue
        for block, variance in zip(total, variances[:, part], strict=True):
            weighted = inputs * np.sqrt(variance)[:, None]
            block += weighted.T @ weighted
    return total if form == "diagonal" else total[:, *np.triu_indices(size)]
