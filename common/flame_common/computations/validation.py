"""How a member in training does on validation rows: the summands, a site's answer, the figures."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flame_common.data.outcomes.base import Targets
from flame_common.data.schema import Schema
from flame_common.numerics.metrics import label_metrics
from flame_common.numerics.scores import confusion
from flame_common.protocol.requests import MAX_LOSS, Answer
from flame_common.protocol.sums import Summand, Totals, cells, pooled

_HEADROOM = 1.5
# A site multiplies its rows' gradients and losses by this and its square before it bounds them.
Magnification = Annotated[float, Field(ge=1, exclude_if=lambda factor: factor == 1)]


def magnification(schema: Schema, mean_loss: float | None) -> float:
    """The errors of a good model of a number are small, and would drown in the gate's noise."""
    dispersion = schema.outcome.dispersion(mean_loss or np.inf)
    return max(1.0, round((_HEADROOM * dispersion) ** -0.5, 1))


class Validation(NamedTuple):
    loss: float
    macro_f1: float | None  # of classes


def validation_summands(schema: Schema) -> dict[str, Summand]:
    """One loss for all classes: a rare class's own would follow its patient from round to round."""
    losses = {"validation_loss": pooled(bound=MAX_LOSS), "validation_weight": pooled()}
    return losses if schema.scored else {"confusion": cells((len(schema.classes),) * 2), **losses}


def validate(
    schema: Schema,
    outputs: NDArray[np.float64],
    targets: Targets,
    weights: NDArray[np.float64],
    magnified: float,
) -> Answer:
    """No row's weight is above 1."""
    losses = np.minimum(magnified**2 * schema.outcome.losses(outputs, targets), MAX_LOSS)
    found = {"validation_loss": weights @ losses, "validation_weight": weights.sum()}
    if not schema.scored:
        found["confusion"] = confusion(targets, outputs.argmax(axis=1), outputs.shape[1])
    return found


def validation_of(totals: Totals, magnified: float = 1) -> Validation | None:
    """None where none was asked for, or the sites that answered have no validation rows."""
    if totals.get("validation_weight", 0) < 0.5:
        return None
    loss = (
        max(float(totals["validation_loss"]), 0) / float(totals["validation_weight"]) / magnified**2
    )
    if "confusion" not in totals:
        return Validation(loss, None)
    return Validation(loss, float(label_metrics(np.maximum(totals["confusion"], 0))["macro_f1"]))


def even_out(class_counts: Sequence[int]) -> tuple[float, ...]:
    """Class weights of at most 1 that give each class with rows the same total."""
    fewest = min(filter(None, class_counts), default=0)
    return tuple(fewest / count if count else 0.0 for count in class_counts)
