"""Where each prediction lies among all rows', so that a few even bins suit any model."""

import numpy as np

from flame_common.computations.outcome_figures import CountPredictions, CountScored
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Ask
from flame_common.scoring.auc import Distributions
from flame_common.scoring.outcomes.figures import Sample

_MOST_PASSES, _MOST_EXACT_PASSES = 5, 2


def find_ranks(ask: Ask, about: CountScored, columns: int, sample: Sample) -> dict[str, Floats]:
    """The arrays `knots` and `ranks`, as [model, column, knot].

    A rank is the mean of that among all rows and that among rows with the event, so that a rare
    event is spread over the bins too.
    """
    rows = np.array([sample.totals.sum(), sample.totals[:2][-1]])
    shape = about.n_models, columns, -1
    known = Distributions(rows, about.n_models * columns, sample.cell_noise)
    for number in range(_MOST_PASSES if sample.cell_noise else _MOST_EXACT_PASSES):
        edges = known.next_edges()
        arrays = about.arrays | {"knots": edges.reshape(shape)}
        sums = ask(CountPredictions(arrays=arrays, members=about.members))
        counts = sums["counts"].reshape(len(edges), -1, edges.shape[1] - 1)
        known.add(edges, counts[:, [0, -1]], np.maximum(sums["totals"][[0, -1]], 1))
        if number and not known.is_crowded:
            break
    return {"knots": known.knots.reshape(shape), "ranks": known.shares.mean(axis=1).reshape(shape)}
