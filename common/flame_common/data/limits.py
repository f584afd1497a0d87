"""The limits on a study's width and values. docs/reference/limits.md lists every limit."""

import numpy as np
import pandas as pd

from flame_common.errors import FlameError
from flame_common.study import MAX_CLASSES

MAX_FEATURES = 20_000
MAX_INPUTS = 100_000  # a number is one input, and so is each level of a category
MAX_LEVELS = 1000  # that a site names for one column
MAX_VALUE = 1e19  # the end of the last decade in which numbers are counted


def check_classes(count: int, target: str, where: str = "over all sites") -> None:
    if count > MAX_CLASSES:
        raise FlameError(
            f"'{target}' {where} has {count:,} different values, and a study can have "
            f"{MAX_CLASSES} classes. Choose a target that holds classes."
        )


def check_features(count: int, source: str) -> None:
    if count > MAX_FEATURES:
        raise FlameError(
            f"{source} has {count:,} possible features, and a study can have {MAX_FEATURES:,}. "
            "List those to use under `features`."
        )


def check_inputs(count: int) -> None:
    if count > MAX_INPUTS:
        raise FlameError(
            f"The features make {count:,} inputs, one for each number and each level, and a study "
            f"can have {MAX_INPUTS:,}. Lower preprocessing.max_levels, or use fewer features."
        )


def check_values(column: pd.Series, source: str) -> None:
    if len(beyond := np.flatnonzero(np.abs(column.to_numpy()) >= MAX_VALUE)):
        raise FlameError(
            f"'{column.name}' in {source} has {column.iloc[beyond[0]]:g} in data row "
            f"{column.index[beyond[0]] + 1}, and numbers must be under {MAX_VALUE:g}. If that is a "
            "code, list it under `missing` or the column under `ignore`; or use a larger unit."
        )
