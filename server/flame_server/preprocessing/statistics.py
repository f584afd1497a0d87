"""Means, deviations, medians and modes of the training rows, from sums."""

import numpy as np
from numpy.typing import NDArray

from flame_common.requests import CountBelow, Spread
from flame_common.schema import Category, Feature, Number, Schema
from flame_common.settings_file import update
from flame_common.splits import Part
from flame_common.sums import Totals
from flame_common.tables import value_key
from flame_server.federation import Federation

_CUTS, _REFINEMENTS = 32, 3
# A constant's computed deviation is rounding error, about 1e-16 of its size.
_CONSTANT_BELOW = 1e-12
# One value and some blanks is a tick box, if at least this many rows fall on each side.
_TICKS = 5


def fit_features(
    federation: Federation, draft: Schema, census: Totals
) -> tuple[tuple[Feature, ...], dict[str, str]]:
    """Return the features with their statistics, and why each of the others was dropped."""
    is_number = np.array([isinstance(feature, Number) for feature in draft.features], bool)
    centres = census["totals"] / np.maximum(census["present"][is_number], 1)
    numbers = iter(_describe_numbers(federation, centres) if len(centres) else ())
    level_counts = iter(census["level_counts"])
    rows = census["rows"][Part.TRAIN].sum()

    features: list[Feature] = []
    dropped = {}
    for feature, present in zip(draft.features, census["present"], strict=True):
        name = feature.name
        fitted: Feature | None = None
        if isinstance(feature, Number):
            median, mean, deviation = next(numbers)
            only_value = value_key(float(f"{mean:.12g}"))
            if deviation > _CONSTANT_BELOW * abs(mean):
                fitted = Number(name=name, median=median, mean=mean, scale=deviation)
        else:
            counts = {level: next(level_counts) for level in feature.levels}
            commonest = sorted(counts, key=lambda level: -counts[level])
            only_value, kept = commonest[0], set(commonest[: draft.preprocessing.max_levels])
            if counts[only_value] < present:
                levels = tuple(level for level in feature.levels if level in kept)
                shares = rough_shares([counts[level] for level in levels], present)
                fitted = Category(name=name, levels=levels, mode=only_value, shares=shares)
        if not fitted and draft.is_trend(feature):
            continue  # of what does not change, such as a year of birth
        if not fitted and min(present, rows - present) >= _TICKS:
            shares = rough_shares([present], rows)
            fitted = Category(name=name, levels=(only_value,), mode=None, shares=shares)
        if fitted:
            features.append(update(fitted, gaps=rough_shares([rows - present], rows)[0]))
        else:
            dropped[name] = "constant" if present else "empty"
    return tuple(features), dropped


def rough_shares(counts: list[float], total: float) -> tuple[float, ...]:
    """In whole percent, so that the model does not carry a rare level's count."""
    percents = np.diff(np.round(100 * np.cumsum([0, *counts]) / total))
    return tuple((percents / 100).tolist())


def _describe_numbers(
    federation: Federation, centres: NDArray[np.float64]
) -> list[tuple[float, float, float]]:
    # Squares are taken about the mean, or a large mean would cancel a small variance.
    spread = federation.sum(Spread(arrays={"centre": centres}))
    present = np.maximum(spread["present"], 1)
    shift = spread["deviations"] / present
    means = centres + shift
    deviations = np.sqrt(np.maximum(spread["squares"] / present - shift**2, 0))
    return list(zip(_medians(federation, means, deviations), means, deviations, strict=True))


def _medians(
    federation: Federation, means: NDArray[np.float64], deviations: NDArray[np.float64]
) -> list[float]:
    """Narrow down the two middle values by counts below cut points.

    Both lie within one deviation of the mean, so no cut point goes near a patient's extreme.
    """
    width = np.repeat(2.02 * deviations[:, None], 2, axis=1)
    low = means[:, None] - width / 2
    for _ in range(_REFINEMENTS):
        width = width / _CUTS
        cuts = low[..., None] + width[..., None] * np.arange(1, _CUTS)
        counts = federation.sum(CountBelow(arrays={"cuts": cuts}))
        ranks = np.stack([(counts["present"] + 1) // 2, counts["present"] // 2 + 1], axis=1)
        low = low + width * (counts["below"] < ranks[..., None]).sum(axis=2)
    return [
        (_roundest(start[0], start[0] + size[0]) + _roundest(start[1], start[1] + size[1])) / 2
        for start, size in zip(low, width, strict=True)
    ]


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in a bracket, which is exact for recorded measurements."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((value for value in rounded if low <= value <= high), middle)


def find_giveaways(draft: Schema, census: Totals) -> list[str]:
    """Features whose one-column rule makes under a sixth of the mistakes of plain guessing."""
    if census["guess_errors"] < 10:
        return []
    telling = census["rule_errors"] < census["guess_errors"] / 6
    return [feature.name for feature, tells in zip(draft.features, telling, strict=True) if tells]
