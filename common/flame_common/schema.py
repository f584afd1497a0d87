"""The agreed classes and features, and how a table becomes a member's input."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from flame_common.cohort import MissingColumnError, positions
from flame_common.columns import first_stray_text
from flame_common.errors import FlameError
from flame_common.study import Preprocessing, Settings
from flame_common.tables import column_key, find_column, to_numbers

# A typing slip must not swamp a network: no input is further than this many deviations out.
_FARTHEST = 20.0


class Number(Settings):
    kind: Literal["number"] = "number"
    name: str
    median: float
    mean: float
    scale: float = Field(gt=0)
    text_is_gap: bool = False  # under differential privacy, where no cell may raise an error

    @property
    def two_codes(self) -> tuple[int, int] | None:
        """Such as 0 and 1, if the deviation shows that training met only those."""
        low = math.floor(self.mean)
        share = self.mean - low
        only_two = math.isclose(self.scale**2, share * (1 - share), rel_tol=1e-6)
        return (low, low + 1) if only_two else None


class Category(Settings):
    kind: Literal["category"] = "category"
    name: str
    levels: tuple[str, ...]
    mode: str | None  # None where a gap is an answer, as in a tick box
    shares: tuple[float, ...] = ()  # of each level, roughly; only explanations use them


Feature = Annotated[Number | Category, Field(discriminator="kind")]


class Schema(Settings):
    classes: tuple[str, ...]
    features: tuple[Feature, ...]
    preprocessing: Preprocessing = Preprocessing()

    def _levels(self, category: Category) -> tuple[str, ...]:
        drop = self.preprocessing.drop_first_level and len(category.levels) > 1
        return category.levels[drop:]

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
        return 0, 0

    @property
    def input_fills(self) -> list[float]:
        """What stands in for a gap in each input."""
        fills = []
        for feature in self.features:
            if isinstance(feature, Number):
                fills.append(feature.median)
            else:
                fills += [float(level == feature.mode) for level in self._levels(feature)]
        return fills

    def network_inputs(self, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        """Gaps filled, numbers standardised and categories one-hot."""
        return self._encode(table, source, fill=True, standardise=True)

    def tree_inputs(self, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        """Numbers in their own units and categories one-hot; gaps are NaN."""
        fill = self.preprocessing.impute_for_trees
        return self._encode(table, source, fill=fill, standardise=False)

    def _encode(
        self, table: pd.DataFrame, source: str, *, fill: bool, standardise: bool
    ) -> NDArray[np.float32]:
        fills = self.input_fills
        inputs = np.empty((len(fills), len(table)), np.float32)
        for index, (feature, values) in enumerate(self._input_columns(table, source)):
            if fill:
                values = np.where(np.isnan(values), fills[index], values)
            if standardise and isinstance(feature, Number):
                values = np.clip((values - feature.mean) / feature.scale, -_FARTHEST, _FARTHEST)
            inputs[index] = values
        return np.ascontiguousarray(inputs.T)

    def columns(self, table: pd.DataFrame, source: str) -> Iterator[tuple[Feature, pd.Series]]:
        """Each feature with its column, matched by name."""
        present = {column_key(name): name for name in table.columns}
        for feature in self.features:
            name = present.get(column_key(feature.name)) or find_column(table.columns, feature.name)
            if name is None:
                raise MissingColumnError(source, feature.name, "the model needs it", table.columns)
            yield feature, table[name]

    def _input_columns(
        self, table: pd.DataFrame, source: str
    ) -> Iterator[tuple[Feature, NDArray[np.float64]]]:
        for feature, column in self.columns(table, source):
            if isinstance(feature, Number):
                is_suspect = column.dtype != np.float64 and not feature.text_is_gap
                if is_suspect and (stray := first_stray_text(column)):
                    raise FlameError(
                        f"'{feature.name}' in {source} must hold numbers, but has {stray}. "
                        "Correct the cell or leave it empty."
                    )
                yield feature, to_numbers(column)
                continue
            levels = self._levels(feature)
            found = positions(column, levels)
            gaps = column.isna().to_numpy() & (feature.mode is not None)
            for index in range(len(levels)):
                yield feature, np.where(gaps, np.nan, found == index)
