"""The names of the features that say how a measurement has moved."""

_ENDINGS = (": change since first visit", ": slope per year")


def trend_names(column: str) -> list[str]:
    """In the order of `Visits.trends`. A column's last value goes by the column's own name."""
    return [column + ending for ending in _ENDINGS]


def source_column(feature: str) -> str:
    """The column of the user's table that a feature comes from."""
    return next((feature.removesuffix(end) for end in _ENDINGS if feature.endswith(end)), feature)


def is_trend(feature: str) -> bool:
    return feature.endswith(_ENDINGS)
