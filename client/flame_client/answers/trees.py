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

_ROWS_IN_A_RUN = 128  # neighbours share a turn, since scattered rows are slow to fetch


@answer.register
def count_bins(request: CountBins, session: Session) -> Answer:
    n_rows, counts = len(session.rows(Part.TRAIN).labels), []
    edges = np.split(request.arrays["edges"], request.arrays["n_edges"].cumsum()[:-1])
    for column, own in zip(session.fitting_rows.tree_columns, edges, strict=True):
        # Missing values sort last, beyond infinity.
        below = np.sort(column[:n_rows]).searchsorted(np.append(own, np.inf), side="right")
        counts.append(np.diff(np.concatenate([[0], below, [n_rows]])))
    return {"bins": np.concatenate(counts)[request.arrays["wanted"]]}


@answer.register(Grow)
def grow(request: Grow, session: Session, sample: NDArray[np.intp] | None = None) -> Answer:
    """Under ε, `sample` picks the training rows that stand for their patients, not `turns`."""
    schema, cells = session.setup.inputs, request.layout_of_cells
    if (key := (Walk, request.depth)) not in session.kept:
        session.kept[key] = Walk(session.fitting_rows.tree_columns, request.depth)
    walk: Walk = session.kept[key]
    walk.follow(request.splits, request.steps)
    labels, targets = session.fitting_rows.labels, session.fitting_rows.targets
    outcome, n_outputs = schema.outcome, len(request.start)
    n_training = len(session.rows(Part.TRAIN).labels)
    rows = _in_turn(request, session) if sample is None else sample[labels[sample] >= 0]
    validating = n_training + np.flatnonzero(labels[n_training:] >= 0)
    needed = np.concatenate([rows, validating]) if request.validates else rows
    scores = np.zeros((len(needed), outcome.n_scores))
    scores[:, -n_outputs:] = np.nan_to_num(walk.scores_of(needed)) + request.start
    of_needed = (
        outcome.outputs(scores),
        targets.take(needed, axis=0),
        np.array(request.class_weights)[labels[needed]],
    )

    outputs, own_targets, weights = (each[: len(rows)] for each in of_needed)
    gradients = outcome.gradients(outputs, own_targets)[:, -n_outputs:]
    gradients = (request.magnified * gradients).clip(-1, 1)
    curvatures = outcome.curvatures(outputs, own_targets)[:, -n_outputs:]
    terms = np.hstack([-gradients, hessian_scale(schema) * curvatures]) * weights[:, None]
    if sample is None:
        # Whole multiples of the sum's unit add up the same however rows are shared among sites.
        terms = np.rint(terms * 2**HISTOGRAM.fraction_bits) / 2**HISTOGRAM.fraction_bits
    else:
        terms /= np.maximum(np.linalg.norm(terms, axis=1, keepdims=True) / longest_terms(schema), 1)
    found: Answer = {"histograms": cells.add_up(walk, rows, terms.astype(np.float32))}
    if not request.validates:
        return found
    outputs, own_targets, weights = (each[len(rows) :] for each in of_needed)
    return {**found, **validate(schema, outputs, own_targets, weights, request.magnified)}


def _in_turn(request: Grow, session: Session) -> NDArray[np.intp]:
    """Which of `fitting_rows` this round learns from. A row's place in its file sets its turn."""
    if (key := (_in_turn, request.refit, request.turns)) not in session.kept:
        fitting, n_training = session.fitting_rows, len(session.rows(Part.TRAIN).labels)
        rows = session.refit_positions if request.refit else np.arange(n_training)
        rows = rows[fitting.labels[rows] >= 0]
        turns = fitting.file_positions[rows] // _ROWS_IN_A_RUN % request.turns
        session.kept[key] = [rows[turns == turn] for turn in range(request.turns)]
    return np.asarray(session.kept[key][request.round % request.turns])
