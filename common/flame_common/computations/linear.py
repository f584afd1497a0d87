"""What sites are asked for the linear member, and without ε for the additive one."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flame_common.data.schema import QUANTILE_LEVELS, Schema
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
HIGHEST_DEGREE, TERM_BOUND = 6, 3.0  # of the additive model's terms


class LinearLoss(FeatureSum):
    """Log losses and gradients of several linear models.

    `weights` is (inputs and then the intercept, models, scores). The Hessian is the first model's,
    and is over the training rows even in a refit: the difference would be the validation rows'.
    """

    discloses = "noisy losses, gradients and curvature of a logistic regression"
    message_type = "train"
    same_sites = "LinearLoss"  # and `CurveLoss`, whose terms of flags are these inputs rescaled

    hessian: HessianForm | None = None  # in full, the upper triangle of each block
    with_validation: bool = False
    # Noise is sized for so many models, whose gradients together could span the patients' rows.
    models: int = Field(1, ge=1)

    def check(self, schema: Schema) -> None:
        n_inputs, n_scores = len(self.input_bounds(schema)), schema.outcome.n_scores
        require_shape(self.arrays["weights"], "f", n_inputs + 1, None, n_scores)
        require(self.arrays["weights"].size and (self.hessian != "full" or _is_cheap(schema)))

    def input_bounds(self, schema: Schema) -> NDArray[np.float64]:
        return schema.input_bounds

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape, bounds = self.arrays["weights"].shape, np.append(self.input_bounds(schema), 1)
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


class CurveLoss(LinearLoss):
    """The same, for weights of the additive model's terms. `quantiles` and `gaps` define those."""

    discloses = "noisy losses and gradients of an additive model"

    degree: int = Field(ge=1, le=HIGHEST_DEGREE)

    def check(self, schema: Schema) -> None:
        require(self.arrays["weights"].ndim and len(self.arrays["weights"]) > 1)
        super().check(schema)
        quantiles, gaps = self.arrays["quantiles"], self.arrays["gaps"]
        require_shape(quantiles, "f", len(schema.input_features), len(QUANTILE_LEVELS))
        require_shape(gaps, "f", len(quantiles))
        require(quantiles.dtype == np.float32 and np.isfinite(quantiles).all())
        require(np.isfinite(gaps).all())
        require(self.hessian != "full")  # whose cells would be those of deep trees

    def input_bounds(self, schema: Schema) -> NDArray[np.float64]:
        return np.full(len(self.arrays["weights"]) - 1, TERM_BOUND)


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
