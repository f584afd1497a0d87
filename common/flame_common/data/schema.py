"""The agreed classes and features, and how a table becomes a member's input."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from flame_common.data.columns import (
    MissingColumnError,
    first_stray_text,
    level_positions,
    positions,
)
from flame_common.data.histories.trends import is_trend, source_column
from flame_common.data.outcomes import Classes, Continuous, Survival
from flame_common.data.stand_ins import Histogram, even_quantiles, quantiles_of_rows
from flame_common.errors import FlameError
from flame_common.study import Preprocessing, Settings
from flame_common.study.histories import CONVERSION_CLASSES, MAX_VISITS, Conversion, VisitSettings
from flame_common.tables import column_key, find_column, to_numbers

# A typing slip must not swamp a network: no input is further than this many
# standard deviations from the mean.
_MAX_Z_SCORE = 20.0
# Limits at the very values that enough patients reach cost small cohorts up to 0.02 of AUC.
LIMIT_MARGIN = 0.25  # of the distance between those values
# Where a table with a row for each patient keeps their encoded visits.
VISITS_COLUMN = "flame:visits"
# Closer together in the tails, where a few patients can lie far out.
QUANTILE_LEVELS = (1 - np.cos(np.pi * (np.arange(20) + 0.5) / 20)) / 2


class Number(Settings):
    kind: Literal["number"] = "number"
    name: str
    median: float
    mean: float
    scale: float = Field(gt=0)
    text_is_gap: bool = False  # read text as a missing value, so that no cell raises an error
    gaps: float | None = None  # roughly, the share of training rows with no value
    # At, or a little beyond, values that enough training patients reach. One past a limit is read
    # as that limit.
    limits: tuple[float, float] | None = None
    is_patchy: bool = False  # see `stand_ins`; a table may then lack the column
    histogram: Histogram | None = None  # of a patchy number
    quantiles: tuple[float, ...] = ()  # under ε, rough ones at `QUANTILE_LEVELS`

    @property
    def reached(self) -> tuple[float, float] | None:
        """The lowest and the highest value that enough training patients reach."""
        if not self.limits or self.is_two_valued:
            return self.limits
        low, high = self.limits
        margin = (high - low) * LIMIT_MARGIN / (1 + 2 * LIMIT_MARGIN)
        return low + margin, high - margin

    @property
    def is_drawn(self) -> bool:
        return self.is_patchy and self.histogram is not None

    def at_quantiles(self, quantiles: NDArray[np.float64]) -> pd.Series:
        assert self.histogram
        groups = np.searchsorted(np.cumsum(self.histogram.shares)[:-1], quantiles)
        return pd.Series(np.array(self.histogram.values)[groups])

    @property
    def max_z_score(self) -> float:
        """How many standard deviations from the mean a value can be read as."""
        low, high = self.limits or (-math.inf, math.inf)
        return min(max(self.mean - low, high - self.mean) / self.scale, _MAX_Z_SCORE)

    @property
    def is_two_valued(self) -> bool:
        """Values within limits vary most when they all lie at the limits."""
        low, high = self.limits or (self.mean, self.mean)
        return math.isclose(self.scale**2, (self.mean - low) * (high - self.mean))

    @property
    def two_codes(self) -> tuple[int, int] | None:
        """Such as 0 and 1, if the standard deviation shows that training met only those."""
        low = math.floor(self.mean)
        share = self.mean - low
        only_two = math.isclose(self.scale**2, share * (1 - share), rel_tol=1e-6)
        return (low, low + 1) if only_two else None


class Category(Settings):
    kind: Literal["category"] = "category"
    name: str
    levels: tuple[str, ...]
    mode: str | None  # None where a missing value is an answer, as in a tick box
    shares: tuple[float, ...] = ()  # of each level, roughly
    gaps: float | None = None
    other_is_gap: bool = False  # where too few training patients have any other level
    is_patchy: bool = False
    ignores_zeros: bool = False  # 042 and 0042 are one level in models of formats 1 and 2

    def positions(self, column: pd.Series) -> NDArray[np.intp]:
        """Each row's level; -1 where it is missing or has another."""
        return (positions if self.ignores_zeros else level_positions)(column, self.levels)

    @property
    def is_drawn(self) -> bool:
        return self.is_patchy and self.mode is not None

    def at_quantiles(self, quantiles: NDArray[np.float64]) -> pd.Series:
        """What the levels' shares leave over is the share of all other levels."""
        other = self.mode if self.other_is_gap else "\0"
        found = np.searchsorted(np.cumsum(self.shares), quantiles)
        return pd.Series(pd.array([*self.levels, other], "str").take(found))


Feature = Annotated[Number | Category, Field(discriminator="kind")]


class HistorySchema(Settings):
    """How a table of visits becomes a row for each patient."""

    id: str
    visits: VisitSettings
    conversion: Conversion
    n_visits: int = Field(0, ge=0, le=MAX_VISITS)  # that a network reads; 0 if it reads none
    span: float = Field(1, gt=0)  # of the average training history, in years


def numbers_of(feature: Number, column: pd.Series, source: str) -> NDArray[np.float64]:
    is_suspect = column.dtype != np.float64 and not feature.text_is_gap
    if is_suspect and (stray := first_stray_text(column)):
        raise FlameError(
            f"'{column.name}' in {source} must hold numbers, but has {stray}. "
            "Correct the cell or leave it empty."
        )
    return to_numbers(column)


class Schema(Settings):
    classes: tuple[str, ...]
    features: tuple[Feature, ...]
    preprocessing: Preprocessing = Preprocessing()
    history: HistorySchema | None = None
    fills_exports: bool = True  # carries a long export's values forward; not in formats 1 and 2
    labels: dict[str, tuple[str, ...]] = Field({})  # that each class stands for, if not its name
    # Whether patients counted equally in the features' statistics, however many rows they had.
    is_by_patient: bool = Field(False, exclude_if=lambda is_so: not is_so)
    # Unless the outcome is the classes. They then serve only to count and split the patients.
    scored: Survival | Continuous | None = Field(None, exclude_if=lambda scored: scored is None)

    @property
    def outcome(self) -> Classes | Survival | Continuous:
        return self.scored or Classes(classes=self.classes)

    @property
    def is_conversion(self) -> bool:
        return bool(self.history and self.history.conversion.years)

    @property
    def decided_classes(self) -> tuple[str, ...]:
        """Those that a model decides among. Of the other outcomes, only a conversion has any."""
        if not self.scored:
            return self.classes
        return CONVERSION_CLASSES if self.is_conversion else ()

    def by_class(self, predictions: NDArray[np.float64]) -> NDArray[np.float64]:
        """With a column for each of the `decided_classes`, if there are any."""
        if not (self.scored and self.is_conversion):
            return predictions
        return np.column_stack([1 - predictions[:, -1], predictions[:, -1]])

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def numbers(self) -> list[Number]:
        return [feature for feature in self.features if isinstance(feature, Number)]

    @property
    def drawn(self) -> list[Feature]:
        return [feature for feature in self.features if feature.is_drawn]

    def is_trend(self, feature: Feature) -> bool:
        return bool(self.history) and is_trend(feature.name)

    def source_column(self, feature: Feature) -> str:
        """The column of the user's table that a feature comes from."""
        return source_column(feature.name) if self.history else feature.name

    @property
    def time_column(self) -> str:
        """The column of the visits' times, spelt as the feature if it is one."""
        assert self.history
        time = self.history.visits.time or ""
        return find_column([self.source_column(f) for f in self.features], time) or time

    @property
    def source_columns(self) -> list[str]:
        """The user's columns that a model reads."""
        times = [self.time_column] if self.visit_shape[0] else []
        return list(dict.fromkeys([*map(self.source_column, self.features), *times]))

    @property
    def optional_columns(self) -> list[str]:
        """The user's columns that a table may lack, as some training sites did."""
        needed = {self.source_column(f) for f in self.features if not f.is_patchy}
        return [name for name in map(self.source_column, self.features) if name not in needed]

    def with_optional(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, with an empty column for each optional one that it lacks."""
        lacking = [name for name in self.optional_columns if not find_column(table.columns, name)]
        return table.assign(**dict.fromkeys(lacking, np.nan)) if lacking else table

    @property
    def per_visit(self) -> "Schema":
        """The features that a single visit has. Nothing is drawn: visits are encoded only once."""
        features = tuple(
            feature.model_copy(update={"is_patchy": False})
            for feature in self.features
            if not self.is_trend(feature)
        )
        return self.model_copy(update={"features": features, "history": None})

    def _levels(self, category: Category) -> tuple[str, ...]:
        if self.preprocessing.drop_first_level and len(category.levels) > 1:
            return category.levels[1:]
        return category.levels

    @property
    def input_names(self) -> list[str]:
        names = []
        for feature in self.features:
            if isinstance(feature, Number):
                names.append(feature.name)
            else:
                names += [f"{feature.name} = {level}" for level in self._levels(feature)]
        return names

    @property
    def input_features(self) -> list[int]:
        """For each of `input_names`, the position of its feature."""
        widths = (1 if isinstance(f, Number) else len(self._levels(f)) for f in self.features)
        return [position for position, width in enumerate(widths) for _ in range(width)]

    @property
    def visit_shape(self) -> tuple[int, int]:
        """How many visits, of how many values each, follow `input_names` in a network's input."""
        if not (self.history and self.history.n_visits):
            return 0, 0
        return self.history.n_visits, 2 + len(self.per_visit.input_names)

    @property
    def input_fills(self) -> list[float]:
        """The value that is imputed for each input."""
        fills = []
        for feature in self.features:
            if isinstance(feature, Number):
                fills.append(feature.median)
            else:
                fills += [float(level == feature.mode) for level in self._levels(feature)]
        return fills

    @property
    def input_bounds(self) -> NDArray[np.float64]:
        """The largest magnitude of each flat input of `network_inputs`."""
        bounds = [f.max_z_score if isinstance(f, Number) else 1.0 for f in self.features]
        return np.array(bounds)[self.input_features]

    def network_inputs(self, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        """Imputed, with numbers standardised and categories one-hot; then the padded visits."""
        flat = np.ascontiguousarray(self._encode(table, source, fill=True, standardise=True).T)
        if not (room := math.prod(self.visit_shape)):
            return flat
        inputs = np.pad(flat, ((0, 0), (0, room)))
        visits = pa.array(table[VISITS_COLUMN].array)
        visits = visits.combine_chunks() if isinstance(visits, pa.ChunkedArray) else visits
        is_real = np.arange(room) < np.asarray(visits.value_lengths())[:, None]
        inputs[:, flat.shape[1] :][is_real] = np.asarray(visits.flatten())
        return inputs

    def tree_inputs(self, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        """Numbers in their own units and categories one-hot; missing values are NaN."""
        return np.ascontiguousarray(self.tree_columns(table, source).T)

    def tree_columns(self, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        """The same as (inputs, rows)."""
        fill = self.preprocessing.impute_for_trees
        return self._encode(table, source, fill=fill, standardise=False)

    def _encode(
        self, table: pd.DataFrame, source: str, *, fill: bool, standardise: bool
    ) -> NDArray[np.float32]:
        fills = self.input_fills
        inputs = np.empty((len(fills), len(table)), np.float32)
        for index, (feature, values) in enumerate(self._input_columns(table, source)):
            if not standardise and isinstance(feature, Number) and feature.histogram:
                values = feature.histogram.coarsened(values)
            if fill:
                values = np.where(np.isnan(values), fills[index], values)
            if standardise and isinstance(feature, Number):
                values = np.clip(
                    (values - feature.mean) / feature.scale, -_MAX_Z_SCORE, _MAX_Z_SCORE
                )
            inputs[index] = values
        return inputs

    def columns(self, table: pd.DataFrame, source: str) -> Iterator[tuple[Feature, pd.Series]]:
        """Each feature with its column, matched by name."""
        present = {column_key(name): name for name in table.columns}
        for feature in self.features:
            name = present.get(column_key(feature.name)) or find_column(table.columns, feature.name)
            if name is not None:
                yield feature, table[name]
            elif feature.is_patchy:
                yield feature, pd.Series(np.nan, table.index, name=feature.name)
            else:
                raise MissingColumnError(source, feature.name, "the model needs it", table.columns)

    def without_draws(
        self, inputs: NDArray[np.float32], table: pd.DataFrame, source: str
    ) -> NDArray[np.float32]:
        """Put NaN in the table's inputs wherever a value was drawn."""
        if not self.drawn:
            return inputs
        owners = np.array(self.input_features)
        for index, (feature, column) in enumerate(self.columns(table, source)):
            if feature.is_drawn:
                is_missing = np.isnan(self._values(feature, column, source)[0])
                inputs[np.ix_(is_missing, np.flatnonzero(owners == index))] = np.nan
        return inputs

    def draws(self) -> pd.DataFrame:
        """The values that a prediction averages over, in rows that are otherwise empty."""
        drawn = {f.name: f.at_quantiles(even_quantiles(f.name)) for f in self.drawn}
        return pd.DataFrame(drawn).reindex(columns=self.feature_names)

    def _input_columns(
        self, table: pd.DataFrame, source: str
    ) -> Iterator[tuple[Feature, NDArray[np.float64]]]:
        for feature, column in self.columns(table, source):
            inputs = self._values(feature, column, source)
            if feature.is_drawn:
                drawn = feature.at_quantiles(quantiles_of_rows(feature.name, table.index))
                inputs = np.where(np.isnan(inputs), self._values(feature, drawn, source), inputs)
            for values in inputs:
                yield feature, values

    def _values(self, feature: Feature, column: pd.Series, source: str) -> NDArray[np.float64]:
        """A row for each of the feature's inputs, with NaN for a missing value."""
        if isinstance(feature, Number):
            values = numbers_of(feature, column, source)
            return (np.clip(values, *feature.limits) if feature.limits else values)[None]
        found = feature.positions(column)
        missing = found < 0 if feature.other_is_gap else column.isna().to_numpy()
        missing = missing & (feature.mode is not None)
        levels = np.arange(len(feature.levels))[-len(self._levels(feature)) :]
        return np.where(missing, np.nan, found == levels[:, None])
