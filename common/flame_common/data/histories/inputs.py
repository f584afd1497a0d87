"""What a model reads of a history: last values, trends and, for a sequence model, the visits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from flame_common.data.columns import patient_keys, require_column
from flame_common.data.exports.rows import read_export
from flame_common.data.histories.times import with_date_order
from flame_common.data.histories.trends import source_column, trend_names
from flame_common.data.histories.visits import Visits
from flame_common.data.schema import VISITS_COLUMN, Category, Schema, numbers_of
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.study.histories import VisitSettings
from flame_common.tables import find_columns

_NEEDED = "the model needs it"


def with_histories(schema: Schema, table: pd.DataFrame, visits: Visits) -> pd.DataFrame:
    """Add to each patient's last values whatever else the schema takes from their visits."""
    visits = replace(visits, frame=schema.with_optional(visits.frame))
    wanted = {feature.name for feature in schema.features}
    added: dict[str, object] = {}
    by_source = {source_column(f.name): f for f in schema.features if not isinstance(f, Category)}
    for name, feature in by_source.items():
        column = require_column(visits.frame, visits.source, name, _NEEDED)
        values = numbers_of(feature, column, visits.source)
        if wanted.intersection(trend_names(name)):
            added |= dict(zip(trend_names(name), visits.trends(values), strict=True))
    if schema.visit_shape[0]:
        added[VISITS_COLUMN] = _sequences(schema, visits)
    return pd.concat([table, pd.DataFrame(added, table.index)], axis=1)


def _sequences(schema: Schema, visits: Visits) -> pd.arrays.ArrowExtensionArray:
    """Each patient's latest visits, encoded and end to end. Padding waits until it is needed."""
    assert schema.history
    (n_visits, width), per_visit = schema.visit_shape, schema.per_visit
    last = (visits.starts + visits.counts - 1)[visits.patients]
    kept = last - np.arange(len(last)) < n_visits
    carried = {
        feature.name: visits.carried_forward(column)[kept]
        for feature, column in per_visit.columns(visits.frame, visits.source)
    }
    steps = np.ones((kept.sum(), width), np.float32)
    # Counted back from the last visit; asinh keeps one very long history within bounds.
    steps[:, 1] = np.arcsinh((visits.years - visits.years[last]) / schema.history.span)[kept]
    steps[:, 2:] = per_visit.network_inputs(pd.DataFrame(carried), visits.source)
    offsets = np.append(0, np.minimum(visits.counts, n_visits).cumsum() * width)
    return pd.arrays.ArrowExtensionArray(pa.LargeListArray.from_arrays(offsets, steps.ravel()))


def _as_studied(schema: Schema) -> CohortSettings:
    """What a model remembers of how its study read an export."""
    categories = tuple(f.name for f in schema.features if isinstance(f, Category))
    history = schema.history
    return CohortSettings(
        categorical=categories,
        id=history.id if history else None,
        visits=history.visits if history else VisitSettings(),
    )


def by_patient(
    schema: Schema, rows: pd.DataFrame, source: str, also: Sequence[str] = ()
) -> pd.DataFrame:
    """The table to predict from. For a model of histories it has a row for each patient, in the
    place and under the index of their first row; for any other model it has the rows of `rows`.
    Beside the features, it keeps those of the columns `also` that are there.
    """
    if schema.fills_exports:
        rows = read_export(rows, _as_studied(schema))[0]
    if not (history := schema.history):
        return rows
    rows = schema.with_optional(rows)
    ids = require_column(rows, source, history.id, "the id")
    times = require_column(rows, source, history.visits.time or "", "the time")
    needed = [source_column(feature.name) for feature in schema.features]
    for name in needed:
        require_column(rows, source, name, _NEEDED)
    used = find_columns(rows.columns, [history.id, str(times.name), *needed, *also])
    rows = rows[[name for name in rows.columns if name in used]]
    clock = with_date_order(history.visits, [times])
    visits = Visits.of(source, rows, history.id, clock, strict=True)
    keys = patient_keys(ids)
    if not (is_timed := keys.isin(keys[times.notna()])).all():
        raise FlameError(
            f"'{times.name}' in {source} is empty in every row of the patient in data row "
            f"{rows.index[~is_timed][0] + 1}. Give their visits a time."
        )
    if schema.is_conversion:
        visits = visits.take(visits.known_by(history.conversion.landmark))
    visits.check_duplicates(needed)
    table = with_histories(schema, visits.last_values(), visits)
    first_rows = keys.drop_duplicates()
    table.index = first_rows.sort_values().index
    table[ids.name] = ids
    return table.loc[first_rows.index]
