"""The additive model's sums, before the gate adds its noise."""

import numpy as np
from numpy.typing import NDArray

from flame_client.site.rows import Rows
from flame_common.computations.additive import (
    AdditiveSum,
    CalibrationGradient,
    TermGradient,
    TermProducts,
    TermSum,
)
from flame_common.numerics.curves import Floats, terms_at
from flame_common.numerics.scores import softmax
from flame_common.protocol.requests import Answer

_CELLS_AT_ONCE = 1 << 22


def on_rows(rows: Rows, chosen: NDArray[np.intp], request: AdditiveSum) -> Answer:
    """`chosen` has one row of each patient."""
    if AdditiveSum not in rows.kept:
        rows.kept[AdditiveSum] = rows.inputs(standardised=False)
    inputs, chosen = rows.kept[AdditiveSum], np.sort(chosen[rows.labels[chosen] >= 0])
    width = max(inputs.shape[1], len(request.arrays.get("term_inputs", ())))
    batches = np.array_split(chosen, 1 + len(chosen) * width // _CELLS_AT_ONCE)
    (name,) = request.summands(rows.setup.inputs)
    return {name: sum(_sum(inputs[batch], rows.labels[batch], request) for batch in batches)}


def _sum(inputs: NDArray[np.float32], labels: NDArray[np.intp], request: AdditiveSum) -> Floats:
    if isinstance(request, TermProducts):
        terms = _clipped(_terms(inputs, request))
        return terms.T @ terms
    model = request.model
    logits = model.logits(inputs)
    residuals = np.eye(len(model.intercepts))[labels] - softmax(logits + model.intercepts)
    if isinstance(request, CalibrationGradient):
        slopes = request.slope_scale * (residuals * logits).sum(axis=1)
        both = np.column_stack([request.residual_scale * residuals, slopes])
        return np.asarray(_clipped(both).sum(axis=0))
    assert isinstance(request, TermGradient)
    terms = _terms(inputs, request)
    residuals *= np.array(request.class_weights)[labels, None]
    # The norm of an outer product is the product of the norms.
    return np.asarray(terms.T @ (residuals / np.maximum(_norms(terms) * _norms(residuals), 1)))


def _terms(inputs: NDArray[np.float32], request: TermSum) -> Floats:
    arrays = request.arrays
    return terms_at(inputs, arrays["knots"], arrays["term_inputs"], arrays["term_heights"])


def _norms(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.norm(vectors, axis=1, keepdims=True))


def _clipped(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(_norms(vectors), 1))
