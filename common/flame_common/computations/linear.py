"""What sites are asked for the linear member."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flame_common.data.schema import Schema
from flame_common.protocol.requests import (
    MAX_LOSS,
    FeatureSum,
    Setup,
    require,
    require_shape,
)
from flame_common.protocol.sums import Summand, cells, pooled

HessianForm = Literal["full", "diagonal"]
_NARROW, _WIDEST, _PATIENTS_AN_INPUT, _MOST_CELLS = 64, 400, 4, 500_000
_LEAST_BOUND = 4


class LinearLoss(FeatureSum):
    """Log losses and gradients of several linear models.

    `weights` is (inputs and then the intercept, models, scores). The Hessian is the first model's,
    and is over the training rows even in a refit: the difference would be the validation rows'.
    """

    discloses = "noisy losses, gradients and curvature of a logistic regression"
    message_type = "train"
    same_sites = True

    hessian: HessianForm | None = None  # in full, the upper triangle of each block
    with_validation: bool = False
    # Noise is sized for so many models, whose gradients together could span the patients' rows.
    models: int = Field(1, ge=1)

    def check(self, schema: Schema) -> None:
        n_inputs, n_scores = len(schema.input_names), schema.outcome.n_scores
        require_shape(self.arrays["weights"], "f", n_inputs + 1, None, n_scores)
        require(self.arrays["weights"].size and (self.hessian != "full" or _is_cheap(schema)))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape, bounds = self.arrays["weights"].shape, np.append(schema.input_bounds, 1)
        # Two classes' gradients are one number sent twice, so the mean of the two gets the noise.
        repeats = shape[2] // n_blocks(schema)
        summands = {
            "loss": pooled(shape[1:2], MAX_LOSS),
            "gradient": pooled(shape, bounds[:, None, None] * np.sqrt(repeats * self.models)),
        }
        if self.with_validation:
            summands["validation_loss"] = summands["loss"]
        if self.hessian:
            products = bounds**2
            if self.hessian == "full":
                # The rows of a few flags, added and subtracted, can be one patient's whole row.
                # Their own small bounds would give too little noise to hide it.
                loose = np.maximum(bounds, _LEAST_BOUND)
                products = np.outer(loose, loose)[np.triu_indices(len(bounds))]
            summands["hessian"] = cells(
                (n_blocks(schema), len(products)), products * schema.outcome.max_curvature
            )
        return summands


def n_blocks(schema: Schema) -> int:
    """The Hessian is sent as a block for each score. Two classes have the same one."""
    return schema.outcome.n_free_scores


def hessian_blocks(sent: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    """The symmetric matrices whose upper triangles were sent."""
    rows, columns = np.triu_indices(size)
    blocks = np.empty((len(sent), size, size))
    blocks[:, rows, columns] = blocks[:, columns, rows] = sent
    return blocks


def is_crowded(setup: Setup, training_rows: int) -> bool:
    """With about as many inputs as patients, a full Hessian would span the patients' rows."""
    patients = training_rows / setup.scope.rows_a_patient
    return len(setup.inputs.input_names) > max(_NARROW, patients / _PATIENTS_AN_INPUT)


def hessian_form(setup: Setup, training_rows: int) -> HessianForm:
    return (
        "full" if _is_cheap(setup.inputs) and not is_crowded(setup, training_rows) else "diagonal"
    )


def _is_cheap(schema: Schema) -> bool:
    n_inputs = len(schema.input_names)
    return n_inputs <= _WIDEST and n_blocks(schema) * n_inputs**2 <= _MOST_CELLS
