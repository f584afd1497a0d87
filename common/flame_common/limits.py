"""The limits on a study's width, and their refusals. docs/limits.md lists every limit."""

from flame_common.errors import FlameError
from flame_common.study import MAX_CLASSES

MAX_FEATURES = 20_000
MAX_INPUTS = 100_000  # a number is one input, and so is each level of a category
MAX_LEVELS = 1000  # that a site names for one column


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
