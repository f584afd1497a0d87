"""A patient's visits as part of an explanation.

All that comes from one column (last value, trends, and its value at each visit) is one player, so
a history is never split between two patients. How many visits there were, and when, belongs to
the column of times. A network reads visits oldest first and then padding, so mixing two patients'
inputs as they stand would pair one's real visits with the other's padding. They are mixed latest
first instead, with the oldest values carried back, and then put in the network's order again.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import require_column
from flame_common.data.histories.trends import trend_names
from flame_common.data.schema import VISITS_COLUMN, Schema
from flame_common.system.terminal import counted

Inputs = NDArray[np.float32]
_SCHEDULE = 2  # a visit starts with a 1 and its time


def owners(schema: Schema, *, with_visits: bool) -> NDArray[np.intp]:
    """For each of a member's inputs, its column's position among the schema's `source_columns`."""
    position = {name: at for at, name in enumerate(schema.source_columns)}

    def of(part: Schema) -> list[int]:
        return [position[schema.source_column(part.features[at])] for at in part.input_features]

    if not with_visits:
        return np.array(of(schema))
    visit = [position[schema.time_column]] * _SCHEDULE + of(schema.per_visit)
    return np.array(of(schema) + visit * schema.visit_shape[0])


def cells_and_changes(
    schema: Schema, table: pd.DataFrame, source: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each column's last value, and its change since the first visit if the model has that."""
    found = {feature.name: column.array for feature, column in schema.columns(table, source)}
    columns = schema.source_columns
    changes = {name: found[key] for name in columns if (key := trend_names(name)[0]) in found}
    # A column can be read for its trends alone, or only to order the visits.
    cells = {
        name: found[name] if name in found else require_column(table, source, name, "shown").array
        for name in columns
    }
    if schema.visit_shape[0] and (time := schema.time_column) not in found:
        counts = table[VISITS_COLUMN].list.len() // schema.visit_shape[1]
        cells[time] = pd.array([counted(count, "visit") for count in counts], "str")
    return pd.DataFrame(cells, table.index), pd.DataFrame(changes, table.index)


def latest_first(schema: Schema, inputs: Inputs) -> Inputs:
    return _reverse(schema, inputs, blank=slice(_SCHEDULE))


def oldest_first(schema: Schema, inputs: Inputs) -> Inputs:
    return _reverse(schema, inputs, blank=slice(None))


def _reverse(schema: Schema, inputs: Inputs, blank: slice) -> Inputs:
    """Reverse the real visits. Padding repeats the last of them, but for its `blank` values."""
    n_visits, width = schema.visit_shape
    flat, tail = np.split(inputs, [inputs.shape[1] - n_visits * width], axis=1)
    visits = tail.reshape(len(inputs), n_visits, width)
    taken = (visits[..., 0] > 0).sum(axis=1, keepdims=True) - 1 - np.arange(n_visits)
    visits = visits[np.arange(len(inputs))[:, None], np.maximum(taken, 0)]
    visits[taken < 0, blank] = 0
    return np.concatenate([flat, visits.reshape(tail.shape)], axis=1)
