"""A model's members on a site's rows."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from flame_client.site.kept import latest
from flame_client.site.rows import Rows
from flame_common.members.registry import MEMBERS
from flame_common.model import Model


def scorers(model: Model, rows: Rows) -> list[tuple[Model, Rows]]:
    """The rows in order, in groups, each with the model that never learnt from them."""
    if not rows.folds:
        return [(model, rows)]
    return [
        (own, fold) for own, fold in zip(model.folds, rows.folds, strict=True) if len(fold.labels)
    ]


def by_member(model: Model, rows: Rows) -> dict[str, NDArray[np.float64]]:
    """Calibrated predictions."""
    outputs = outputs_by_member(model, rows).items()
    return {member: np.nan_to_num(model.calibrated(member, own)) for member, own in outputs}


def outputs_by_member(model: Model, rows: Rows) -> dict[str, NDArray[np.float64]]:
    """Before calibration. The fusion asks about the same members many times over."""
    schema = model.manifest.inputs

    def outputs(member: str) -> NDArray[np.float64]:
        inputs = rows.inputs(standardised=MEMBERS[member].is_standardised)
        if schema.drawn:
            inputs = schema.without_draws(inputs, rows.table(), rows.source)
        # A row on which a member overflows must not decide whether the site answers.
        return np.nan_to_num(model.uncalibrated(member, inputs))

    keys = {
        name: (model.members[name], model.manifest.architecture) for name in model.manifest.weights
    }
    return {
        name: latest(rows.kept, name, key, partial(outputs, name)) for name, key in keys.items()
    }
