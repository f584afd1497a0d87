"""A site's counts and gradient histograms for the trees, before the gate adds its noise."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.trees import CountBins, Grow, hessian_scale, longest_terms
from flame_common.computations.validation import validate
from flame_common.data.splits import Part
from flame_common.protocol.requests import Answer
from flame_common.protocol.sums import HISTOGRAM
from flame_common.trees.splits import Walk


def _columns(session: Session) -> NDArray[np.float32]:
    """The trees' inputs as (inputs, rows): training rows first, then validation rows."""
    if "tree columns" not in session.kept:
        rows = session.fitting_rows
        inputs = session.setup.inputs.tree_inputs(rows.table, rows.source)
        session.kept["tree columns"] = np.ascontiguousarray(inputs.T)
    return np.asarray(session.kept["tree columns"])


@answer.register
def count_bins(request: CountBins, session: Session) -> Answer:
    n_rows, counts = len(session.rows(Part.TRAIN).labels), []
    edges = np.split(request.arrays["edges"], request.arrays["n_edges"].cumsum()[:-1])
    for column, own in zip(_columns(session), edges, strict=True):
        # Missing values sort last, beyond infinity.
        below = np.sort(column[:n_rows]).searchsorted(np.append(own, np.inf), side="right")
        counts.append(np.diff(np.concatenate([[0], below, [n_rows]])))
    return {"bins": np.concatenate(counts)[request.arrays["wanted"]]}


@answer.register(Grow)
def grow(request: Grow, session: Session, sample: NDArray[np.intp] | None = None) -> Answer:
    """Under ε, `sample` picks the training rows that stand for their patients."""
    schema, cells = session.setup.inputs, request.layout_of_cells
    if (key := (Walk, request.depth)) not in session.kept:
        session.kept[key] = Walk(_columns(session), request.depth)
    walk: Walk = session.kept[key]
    walk.follow(request.splits, request.steps)
    labels, targets = session.fitting_rows.labels, session.fitting_rows.targets
    outcome, weights = schema.outcome, np.array(request.class_weights)[labels]
    n_training, n_outputs = len(session.rows(Part.TRAIN).labels), len(request.start)
    scores = np.zeros((len(labels), outcome.n_scores))
    scores[:, -n_outputs:] = np.nan_to_num(walk.scores) + request.start
    outputs = outcome.outputs(scores)

    rows = session.refit_positions if request.refit else np.arange(n_training)
    rows = rows if sample is None else sample
    rows = rows[labels[rows] >= 0]
    gradients = outcome.gradients(outputs[rows], targets[rows])[:, -n_outputs:]
    gradients = (request.magnified * gradients).clip(-1, 1)
    curvatures = outcome.curvatures(outputs[rows], targets[rows])[:, -n_outputs:]
    terms = np.hstack([-gradients, hessian_scale(schema) * curvatures]) * weights[rows, None]
    if sample is None:
        # Whole multiples of the sum's unit add up the same however rows are shared among sites.
        terms = np.rint(terms * 2**HISTOGRAM.fraction_bits) / 2**HISTOGRAM.fraction_bits
    else:
        terms /= np.maximum(np.linalg.norm(terms, axis=1, keepdims=True) / longest_terms(schema), 1)
    found: Answer = {"histograms": cells.add_up(walk, rows, terms.astype(np.float32))}
    if "validation_loss" not in request.summands(schema):
        return found
    rows = n_training + np.flatnonzero(labels[n_training:] >= 0)
    return {
        **found,
        **validate(schema, outputs[rows], targets[rows], weights[rows], request.magnified),
    }
