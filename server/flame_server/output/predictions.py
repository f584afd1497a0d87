"""The columns of a predictions file, which `POST /predict` answers with too."""

import pandas as pd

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
    classes = list(model.manifest.inputs.classes)
    fused = explanation.probabilities if explanation else model.fused_probabilities(table, source)
    decided = {"prediction": pd.array(classes, "str").take(model.decide(fused))}
    shares = pd.DataFrame(fused.round(DECIMALS), table.index, [f"p_{name}" for name in classes])
    parts = [ids_of(model, table), pd.DataFrame(decided, table.index), shares]
    if explanation:
        parts.append(explanation.reasons(reasons))
    return pd.concat(parts, axis=1)
