"""A site's counts and gradient histograms for the trees, before the gate adds its noise."""

import numpy as np
from numpy.typing import NDArray

from flame_client.site import Session
from flame_common.requests import Answer
from flame_common.scores import confusion, log_losses, softmax
from flame_common.splits import Part
from flame_common.sums import HISTOGRAM
from flame_common.trees.requests import HESSIAN_SCALE, CountBins, Grow, longest_terms
from flame_common.trees.splits import Walk


def _columns(session: Session) -> NDArray[np.float32]:
    """The trees' inputs as (inputs, rows): training rows first, then validation rows."""
    if "tree columns" not in session.kept:
        rows = session.training_rows(refit=True)
        inputs = session.setup.inputs.tree_inputs(rows.table, rows.source)
        session.kept["tree columns"] = np.ascontiguousarray(inputs.T)
    return np.asarray(session.kept["tree columns"])


def count_bins(session: Session, request: CountBins) -> Answer:
    n_rows, counts = len(session.rows(Part.TRAIN).labels), []
    edges = np.split(request.arrays["edges"], request.arrays["n_edges"].cumsum()[:-1])
    for column, own in zip(_columns(session), edges, strict=True):
        # Gaps sort last, beyond infinity.
        below = np.sort(column[:n_rows]).searchsorted(np.append(own, np.inf), side="right")
        counts.append(np.diff(np.concatenate([[0], below, [n_rows]])))
    return {"bins": np.concatenate(counts)}


def grow(session: Session, request: Grow, sample: NDArray[np.intp] | None = None) -> Answer:
    """Under ε, `sample` picks the training rows that stand for their patients."""
    schema, cells = session.setup.inputs, request.layout_of_cells
    if (key := (Walk, request.depth)) not in session.kept:
        session.kept[key] = Walk(_columns(session), request.depth)
    walk: Walk = session.kept[key]
    cells.check(request.depth, len(walk.columns))
    walk.follow(request.splits, request.steps)
    labels, n_classes = session.training_rows(refit=True).labels, len(schema.classes)
    n_training, n_outputs = len(session.rows(Part.TRAIN).labels), len(request.start)
    scores = np.zeros((len(labels), n_classes))
    scores[:, -n_outputs:] = np.nan_to_num(walk.scores) + request.start
    probabilities = softmax(scores)

    rows = np.arange(len(labels) if request.refit else n_training) if sample is None else sample
    rows = rows[labels[rows] >= 0]
    predicted = probabilities[rows, -n_outputs:]
    is_own = labels[rows, None] == np.arange(n_classes)[-n_outputs:]
    terms = np.hstack([is_own - predicted, HESSIAN_SCALE * predicted * (1 - predicted)])
    terms *= np.array(request.class_weights)[labels[rows], None]
    if sample is None:
        # Whole multiples of the sum's unit add up the same however rows are shared among sites.
        terms = np.rint(terms * 2**HISTOGRAM.fraction_bits) / 2**HISTOGRAM.fraction_bits
    else:
        terms /= np.maximum(np.linalg.norm(terms, axis=1, keepdims=True) / longest_terms(schema), 1)
    answer = {"histograms": cells.add_up(walk, rows, terms.astype(np.float32))}
    if "confusion" not in request.summands(schema):
        return answer
    rows = n_training + np.flatnonzero(labels[n_training:] >= 0)
    labels, probabilities = labels[rows], probabilities[rows]
    return {
        **answer,
        "confusion": confusion(labels, probabilities.argmax(axis=1), n_classes),
        "log_losses": log_losses(labels, probabilities),
    }
