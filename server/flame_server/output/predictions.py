"""The columns of a predictions file, which `POST /predict` answers with too."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.outcomes import Continuous
from flame_common.explanation import Explanation
from flame_common.model import Model
from flame_common.tables import find_column

DECIMALS = 8


def ids_of(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """The id column, or no column."""
    name = model.manifest.id and find_column(table.columns, model.manifest.id)
    return table[[name] if name else []]


def predictions(
    model: Model, table: pd.DataFrame, source: str, explanation: Explanation | None, reasons: int
) -> pd.DataFrame:
    """All but the warnings."""
    fused = explanation.probabilities if explanation else model.fused_probabilities(table, source)
    parts = [ids_of(model, table), pd.DataFrame(_columns(model, fused), table.index)]
    if explanation:
        parts.append(explanation.reasons(reasons))
    return pd.concat(parts, axis=1)


def _columns(model: Model, fused: NDArray[np.float64]) -> dict[str, Any]:
    schema, outcome = model.manifest.inputs, model.manifest.inputs.outcome
    fused, names = schema.by_class(fused), list(schema.decided_classes or outcome.names)
    if isinstance(outcome, Continuous):
        fused, names = np.hstack([fused, model.interval(fused)]), [*names, "low", "high"]
    decimals = DECIMALS - math.floor(math.log10(outcome.unit))
    columns = dict(zip(names, fused.round(decimals).T, strict=True))
    if not schema.decided_classes:
        return columns
    decided = pd.array(names, "str").take(model.decide(fused))
    return {"prediction": decided, **{f"p_{name}": own for name, own in columns.items()}}
