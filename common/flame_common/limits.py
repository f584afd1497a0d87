"""The limits on a study's width, and their refusals. docs/limits.md lists every limit."""

from flame_common.errors import FlameError

MAX_FEATURES = 20_000
MAX_INPUTS = 100_000  # a number is one input, and so is each level of a category
MAX_LEVELS = 1000  # that a site names for one column


def check_features(count: int, subject: str) -> None:
    """`subject` begins the sentence, as in "visits.csv has"."""
    if count > MAX_FEATURES:
        raise FlameError(
            f"{subject} {count:,} possible features, and a study can have {MAX_FEATURES:,}. "
            "List those to use under `features`."
        )


def check_inputs(count: int) -> None:
    if count > MAX_INPUTS:
        raise FlameError(
            f"The features make {count:,} inputs, one for each number and each level, and a study "
            f"can have {MAX_INPUTS:,}. Lower preprocessing.max_levels, or use fewer features."
        )
