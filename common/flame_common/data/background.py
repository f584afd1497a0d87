"""The synthetic patients that a patient is compared with, made from the schema's statistics.

Each column follows its own distribution in the training rows as far as those describe it, and is
independent of the others. No real patient is needed, so none is stored in a model.
"""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from flame_common.data.schema import VISITS_COLUMN, Category, Number, Schema

Floats = NDArray[np.float64]
BACKGROUND_ROWS = 32


def background(schema: Schema, rows: int = BACKGROUND_ROWS) -> pd.DataFrame:
    """Each odd row is as far above the middle of each column as the row before is below it."""
    rng, columns, orders = np.random.default_rng(0), {}, {}
    quantiles = (np.arange(rows) + 0.5) / rows
    normal = np.array([NormalDist().inv_cdf(quantile) for quantile in quantiles])
    for feature in schema.features:
        # A column's change and its slope rise and fall together.
        if (group := (schema.source_column(feature), schema.is_trend(feature))) not in orders:
            ranks = rng.permutation(rows // 2)
            pairs = np.stack([ranks, rows - 1 - ranks], axis=1)
            orders[group] = rng.permuted(pairs, axis=1).ravel()
        if isinstance(feature, Number):
            ordered = _numbers(feature, quantiles, normal / normal.std())
        else:
            ordered = _levels(feature, quantiles)
        if isinstance(feature, Number) or feature.mode is not None:  # else `shares` says so
            n_missing = round((feature.gaps or 0) * rows)
            ordered[((np.arange(n_missing) + 0.5) * rows / n_missing).astype(int)] = np.nan
        columns[feature.name] = ordered[orders[group]]
    table = pd.DataFrame(columns)
    return _with_steady_visits(schema, table) if schema.visit_shape[0] else table


def _numbers(feature: Number, quantiles: Floats, normal: Floats) -> Floats:
    if codes := feature.two_codes:
        return np.where(codes[1] - feature.mean < quantiles, float(codes[1]), float(codes[0]))
    # Two halves of a normal distribution meet at the median. Their widths give the mean and scale.
    skew = (feature.mean - feature.median) / np.abs(normal).mean()
    square = feature.scale**2 + (feature.mean - feature.median) ** 2 - skew**2
    return np.asarray(feature.median + np.sqrt(max(square, 0)) * normal + skew * np.abs(normal))


def _levels(feature: Category, quantiles: Floats) -> NDArray[Any]:
    """What the levels' shares leave over is the share of missing values."""
    shares = feature.shares or [level == feature.mode for level in feature.levels]
    return np.array([*feature.levels, None], object)[np.searchsorted(np.cumsum(shares), quantiles)]


def _with_steady_visits(schema: Schema, table: pd.DataFrame) -> pd.DataFrame:
    """Give each row two visits with the same values, as far apart as the average history spans."""
    n_visits, width = schema.visit_shape
    visits = np.ones((len(table), min(n_visits, 2), width), np.float32)
    visits[:, :-1, 1], visits[:, -1, 1] = np.arcsinh(-1), 0
    visits[..., 2:] = schema.per_visit.network_inputs(table, "The background")[:, None]
    column = pa.array(list(visits.reshape(len(table), -1)))
    return table.assign(**{VISITS_COLUMN: pd.arrays.ArrowExtensionArray(column)})
