"""Kinds, levels and scaling under `privacy.epsilon`, from three noisy releases.

No range is known beforehand, so a first histogram finds each column's magnitude, and a second
one its shape within that range.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.private import (
    MAGNITUDES,
    VALUE_BINS,
    Histograms,
    Levels,
    NameLevels,
    Survey,
)
from flame_common.data.columns import natural_order
from flame_common.data.limits import check_classes
from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.errors import FlameError
from flame_common.protocol.privacy_plan import PrivacyPlan, noise_in_total
from flame_common.protocol.sums import above_noise
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.tables import column_key
from flame_server.federation.federation import Federation
from flame_server.preprocessing.statistics import rough_shares

Floats = NDArray[np.float64]
_TOO_RARE = "no value common enough to name under this ε"


def fit_privately(
    federation: Federation, draft: Schema, study: Study
) -> tuple[Schema, tuple[int, ...], dict[str, str]]:
    """Return the schema, the noisy count of training patients by class, and what was dropped."""
    noise, sites = PrivacyPlan(study.privacy).preprocessing, len(federation.sites)
    names = tuple(feature.name for feature in draft.features)
    if draft.history:  # a site works out only the trends that its schema names
        lenient = tuple(update(feature, text_is_gap=True) for feature in draft.features)
        federation.use_schema(update(draft, features=lenient))
    survey = Survey(columns=names, noise=noise["survey"])
    surveyed, deviation = federation.sum(survey), noise_in_total(survey, draft, sites)
    magnitudes = dict(zip(names, surveyed["magnitudes"], strict=True))
    categorical = set(map(column_key, study.categorical))
    textual = [
        name
        for name, text in zip(names, surveyed["text"], strict=True)
        if column_key(name) in categorical
        or text > max(magnitudes[name].max(), above_noise(magnitudes[name], deviation).sum())
    ]
    to_name = textual if study.classes else [*textual, study.target]
    levels = _name_levels(federation, to_name, noise["levels"])
    classes = tuple(study.classes) or levels[study.target]
    check_classes(len(classes), study.target)
    if len(classes) < 2:
        raise FlameError(
            f"Under this ε the sites cannot name the classes of '{study.target}'. "
            "List them under `classes`."
        )

    features: list[Feature] = []
    dropped = {}
    for feature in draft.features:
        if draft.is_trend(feature) and draft.source_column(feature) in textual:
            continue
        if feature.name not in textual:
            features.append(Number(name=feature.name, median=0, mean=0, scale=1, text_is_gap=True))
        elif levels[feature.name]:
            features.append(Category(name=feature.name, levels=levels[feature.name], mode=None))
        else:
            dropped[feature.name] = _TOO_RARE
    schema = update(draft, classes=classes, features=tuple(features))
    federation.use_schema(schema)
    ranges = [_range(magnitudes[f.name], deviation) for f in features if isinstance(f, Number)]
    edges = np.reshape(
        [np.linspace(*ends, VALUE_BINS + 1) for ends in ranges], (-1, VALUE_BINS + 1)
    )
    request = Histograms(arrays={"edges": edges}, noise=noise["histograms"])
    counts, deviation = federation.sum(request), noise_in_total(request, schema, sites)

    bins, level_counts = zip(counts["bins"], edges, strict=True), iter(counts["levels"])
    for index, feature in enumerate(features):
        if isinstance(feature, Number):
            features[index] = update(feature, **_statistics(*next(bins), deviation))
        else:
            noisy = {level: next(level_counts) for level in feature.levels}
            commonest = sorted(noisy, key=lambda level: -noisy[level])
            kept = natural_order(commonest[: study.preprocessing.max_levels])
            found = [max(noisy[level], 0) for level in kept]
            shares = rough_shares(found, max(sum(found), counts["classes"].sum(), 1))
            features[index] = update(feature, levels=tuple(kept), shares=shares)
    # Floor the counts, or a class whose noisy count is near 0 would get a huge class weight.
    patients = tuple(round(max(count, deviation, 1)) for count in counts["classes"])
    return update(schema, features=tuple(features)), patients, dropped


def _name_levels(
    federation: Federation, columns: list[str], noise: float
) -> Mapping[str, tuple[str, ...]]:
    if not columns:
        return {}
    answers = federation.collect(NameLevels(columns=tuple(columns), noise=noise), Levels).values()
    return {
        name: tuple(natural_order(level for a in answers for level in a.levels.get(name, ())))
        for name in columns
    }


def _range(magnitudes: Floats, deviation: float) -> tuple[float, float]:
    """From the 1st to the 99th percentile of the histogram, after thresholding its noise."""
    clear = above_noise(magnitudes, deviation)
    clear[magnitudes.argmax()] = max(magnitudes.max(), 1)
    first, last = np.searchsorted(clear.cumsum() / clear.sum(), [0.01, 0.99])
    edges = [4 * MAGNITUDES[0], *MAGNITUDES, 4 * MAGNITUDES[-1]]
    if first == last == len(MAGNITUDES) // 2:  # nearly all zeros: most likely a rare binary feature
        return 0.0, 4.0
    return edges[first], edges[last + 1]


def _statistics(counts: Floats, edges: Floats, deviation: float) -> dict[str, float]:
    clear = above_noise(counts, deviation, deviations=2)
    shares = clear / clear.sum() if clear.any() else np.full(VALUE_BINS, 1 / VALUE_BINS)
    width = edges[1] - edges[0]
    centres = edges[:-1] + width / 2
    mean = float(shares @ centres)
    return {
        "median": float(centres[np.searchsorted(shares.cumsum(), 0.5)]),
        "mean": mean,
        # Adding a bin's width keeps the standard deviation above the histogram's resolution.
        "scale": math.sqrt(shares @ (centres - mean) ** 2 + width**2),
    }
