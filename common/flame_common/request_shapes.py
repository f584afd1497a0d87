"""Whether a request's arrays and lists fit its study, checked before any work is done on them."""

from typing import Any

import numpy as np

from flame_common.fusion_requests import Calibrate, Decide, Sweep
from flame_common.linear_fitting import LinearLoss
from flame_common.requests import SumRequest
from flame_common.schema import Schema
from flame_common.trees.requests import CountBins, Grow, n_outputs


def fits(values: Any, kinds: str, *shape: int | None) -> bool:
    """`kinds` are NumPy's letters for types, and a size of None may be any."""
    array = np.asarray(values)
    return (
        array.dtype.kind in kinds
        and array.ndim == len(shape)
        and all(size in (None, found) for size, found in zip(shape, array.shape, strict=True))
    )


def fits_study(request: SumRequest, schema: Schema) -> bool:
    """Raises KeyError for an array that is missing, and ValueError for some that are unsound."""
    arrays, n_classes = request.arrays, len(schema.classes)
    match request:
        case LinearLoss():
            return fits(arrays["weights"], "f", len(schema.input_names) + 1, None, n_classes)
        case CountBins():
            counts = arrays["n_edges"]
            return fits(counts, "i", len(schema.input_names)) and fits(
                arrays["edges"], "f", int(np.abs(counts).sum())
            )
        case Grow():
            return _fits_trees(request, schema)
        case Calibrate():
            return fits(request.candidates, "f", len(request.members), None, n_classes + 1)
        case Sweep():
            return not request.candidates or fits(
                request.candidates, "f", None, len(request.members)
            )
        case Decide():
            return fits(request.candidates, "f", None, n_classes)
    return True


def _fits_trees(request: Grow, schema: Schema) -> bool:
    splits, cells, outputs = request.splits, request.layout_of_cells, n_outputs(schema)
    n_splits, n_draws, n_inputs = len(splits.step), len(cells.level), len(schema.input_features)
    is_shaped = (
        request.steps <= request.round
        and (len(request.start), len(request.class_weights)) == (outputs, len(schema.classes))
        and all(fits(array, "i", n_splits) for array in (splits.step, splits.node, splits.input))
        and fits(splits.threshold, "f", n_splits)
        and fits(splits.gap_right, "b", n_splits)
        and fits(splits.values, "f", n_splits, 2, outputs)
        and all(fits(array, "i", n_draws) for array in (cells.level, cells.input, cells.gap_bin))
        and fits(cells.nodes, "i", None)
        and fits(cells.cuts, "f", n_draws, None)
        and bool(((splits.node > 0) & (splits.node < 2**request.depth)).all())
        and bool(((splits.input >= 0) & (splits.input < n_inputs)).all())
    )
    if is_shaped:
        cells.check(request.depth, n_inputs)  # before they size the answer's layout
    return is_shaped
