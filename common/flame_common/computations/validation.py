"""How a member in training does on validation rows: the summands, a site's answer, the figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.metrics import label_metrics
from flame_common.numerics.scores import confusion, log_of
from flame_common.protocol.requests import MAX_LOSS, Answer
from flame_common.protocol.sums import Summand, Totals, cells, pooled


class Validation(NamedTuple):
    loss: float
    macro_f1: float


def validation_summands(n_classes: int) -> dict[str, Summand]:
    """One loss for all classes: a rare class's own would follow its patient from round to round."""
    return {
        "confusion": cells((n_classes, n_classes)),
        "validation_loss": pooled(bound=MAX_LOSS),
        "validation_weight": pooled(),
    }


def validate(
    labels: NDArray[np.intp], probabilities: NDArray[np.float64], class_weights: Sequence[float]
) -> Answer:
    """No class weight is above 1."""
    weights, own = np.array(class_weights)[labels], probabilities[np.arange(len(labels)), labels]
    return {
        "confusion": confusion(labels, probabilities.argmax(axis=1), probabilities.shape[1]),
        "validation_loss": weights @ np.minimum(-log_of(own), MAX_LOSS),
        "validation_weight": weights.sum(),
    }


def validation_of(totals: Totals) -> Validation | None:
    """None where none was asked for, or the sites that answered have no validation rows."""
    if totals.get("validation_weight", 0) < 0.5:
        return None
    macro_f1 = label_metrics(np.maximum(totals["confusion"], 0))["macro_f1"]
    loss = max(float(totals["validation_loss"]), 0) / float(totals["validation_weight"])
    return Validation(loss, float(macro_f1))


def even_out(class_counts: Sequence[int]) -> tuple[float, ...]:
    """Class weights of at most 1 that give each class with rows the same total."""
    fewest = min(filter(None, class_counts), default=0)
    return tuple(fewest / count if count else 0.0 for count in class_counts)
