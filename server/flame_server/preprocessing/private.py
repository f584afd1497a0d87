"""Kinds, levels and distributions under `privacy.epsilon`.

A noisy count of the patients comes first. Each later release then takes only the share of the
budget that makes it precise enough for a cohort of that size, up to a limit. What the study file
states is not asked for.
"""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from flame_common.computations.private import (
    CountClasses,
    Histograms,
    Levels,
    NameLevels,
    Survey,
)
from flame_common.data.columns import natural_order
from flame_common.data.limits import check_classes
from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.errors import FlameError, suggest
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.shared_noise import noise_in_total
from flame_common.protocol.sums import Totals, above_noise
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.tables import column_key
from flame_server.federation.federation import Federation
from flame_server.preprocessing.distributions import Distribution
from flame_server.preprocessing.statistics import rough_shares

T = TypeVar("T")
_TOO_RARE = "no value common enough to name under this ε; list them under privacy.levels"
# The most of the budget that each release takes.
_COUNT, _SURVEY, _NAMING, _HISTOGRAMS = 0.02, 0.15, 0.25, 0.05
_LEAST_SHARE = 0.005
# What is precise enough, as a share of the patients.
_NOISE_IN_A_COUNT, _RAREST_LEVEL = 0.015, 0.01
_PASSES, _FEWEST_BINS, _MOST_BINS = 2, 6, 32
_NOISE_IN_A_BIN = 0.5  # as a share of its patients


class _Releases:
    """Sizes each release's noise, and adds up what they spend."""

    def __init__(self, federation: Federation, study: Study) -> None:
        self._federation, self._plan = federation, PrivacyPlan(study)
        self.ask, self.spent, self.patients = federation.sum, 0.0, 0.0

    def _noise(self, error_at_1: float, wanted: float, most: float) -> float:
        """`error_at_1` is in patients at a noise of 1, and `wanted` is a share of the patients."""
        needed = (self._plan.whole * error_at_1 / max(wanted * self.patients, 1e-9)) ** 2
        self.spent += (share := max(min(needed, most), _LEAST_SHARE))
        return self._plan.noise(share)

    def sized(self, request: SumRequest, most: float) -> tuple[SumRequest, float]:
        """With the standard deviation that the noise will have in the total."""
        federation = self._federation
        at_1 = noise_in_total(update(request, noise=1), federation.setup, len(federation.sites))
        noise = self._noise(at_1, _NOISE_IN_A_COUNT, most)
        return update(request, noise=noise), noise * at_1

    def sum(self, request: SumRequest, most: float) -> tuple[Totals, float]:
        request, deviation = self.sized(request, most)
        return self.ask(request), deviation

    def count_classes(self) -> tuple[int, ...]:
        totals, deviation = self.sum(CountClasses(), _COUNT)
        *by_class, of_none = totals["classes"]
        # Floor the counts, or a class whose noisy count is near 0 would get a huge class weight.
        counts = tuple(round(max(count, deviation, 1)) for count in by_class)
        self.patients = max(sum(counts) + float(above_noise(of_none, deviation)), 1)
        return counts

    def name_levels(self, columns: list[str], most: float) -> dict[str, tuple[str, ...]]:
        if not columns:
            return {}
        request = NameLevels(columns=tuple(columns), noise=1)
        noise = self._noise(request.threshold(self._federation.setup), _RAREST_LEVEL, most)
        answers = self._federation.collect(update(request, noise=noise), Levels).values()
        return {
            name: tuple(natural_order(level for a in answers for level in a.levels.get(name, ())))
            for name in columns
        }


def fit_privately(
    federation: Federation, draft: Schema, study: Study
) -> tuple[Schema, tuple[int, ...], dict[str, str]]:
    """Return the schema, the noisy count of training patients by class, and what was dropped."""
    releases = _Releases(federation, study)
    # A site works out only the trends that its schema names.
    lenient = tuple(update(f, text_is_gap=True) for f in draft.features) if draft.history else ()
    federation.use_schema(update(draft, features=lenient))
    by_class = releases.count_classes()
    levels, numbers = _kinds(releases, draft, study)

    unnamed = [name for name, known in levels.items() if not known]
    most = _NAMING * math.sqrt(len(unnamed) / len(draft.features))
    if not study.classes:
        unnamed, most = [*unnamed, study.target], max(most, _NAMING / 3)
    levels |= releases.name_levels(unnamed, most)
    classes = tuple(study.classes) or levels.pop(study.target)
    check_classes(len(classes), study.target)
    if len(classes) < 2:
        raise FlameError(
            f"Under this ε the sites cannot name the classes of '{study.target}'. "
            "List them under `classes`."
        )

    features: list[Feature] = []
    for feature in draft.features:
        if levels.get(name := feature.name):
            features.append(Category(name=name, levels=levels[name], mode=None))
        elif name in numbers and draft.source_column(feature) not in levels:
            features.append(Number(name=name, median=0, mean=0, scale=1, text_is_gap=True))
    schema = update(draft, classes=classes, features=tuple(features))
    federation.use_schema(schema)
    if classes != draft.classes:
        by_class = releases.count_classes()
    schema = _describe(releases, schema, numbers, study)
    federation.use_schema(schema, update(federation.setup.scope, spent=releases.spent))
    return schema, by_class, {name: _TOO_RARE for name, known in levels.items() if not known}


def _stated(given: Mapping[str, T], key: str, draft: Schema) -> dict[str, T]:
    """By the features' own spelling."""
    names = {column_key(name): name for name in draft.feature_names}
    for name in given:
        if column_key(name) not in names:
            hint = suggest(name, draft.feature_names) or " Remove it there."
            raise FlameError(f"privacy.{key} names '{name}', which is no feature.{hint}")
    return {names[column_key(name)]: value for name, value in given.items()}


def _kinds(
    releases: _Releases, draft: Schema, study: Study
) -> tuple[dict[str, tuple[str, ...]], dict[str, Distribution]]:
    """The categories with any levels that are stated, and the numbers with a first guess."""
    coded = set(map(column_key, study.categorical))
    levels: dict[str, tuple[str, ...]]
    levels = {name: () for name in draft.feature_names if column_key(name) in coded}
    levels |= _stated(study.privacy.levels, "levels", draft)
    ranges = _stated(study.privacy.ranges, "ranges", draft)
    if both := sorted(levels.keys() & ranges.keys()):
        raise FlameError(f"'{both[0]}' is a category, and so can have no privacy.ranges.")
    numbers = {name: Distribution.within(*ends) for name, ends in ranges.items()}
    unknown = [name for name in draft.feature_names if name not in levels and name not in numbers]
    if unknown:
        most = _SURVEY * math.sqrt(len(unknown) / len(draft.features))
        totals, noise = releases.sum(Survey(columns=tuple(unknown)), most)
        for at, name in enumerate(unknown):
            counts = {kind: by_column[at] for kind, by_column in totals.items()}
            values = np.hstack([counts[kind] for kind in ("zero", "one", "negative", "positive")])
            if counts["text"] > max(values.max(), above_noise(values, noise).sum()):
                levels[name] = ()
            else:
                numbers[name] = Distribution.surveyed(counts, noise)
    return levels, numbers


def _describe(
    releases: _Releases, schema: Schema, numbers: Mapping[str, Distribution], study: Study
) -> Schema:
    """Count the levels once, and sharpen the numbers' distributions in a few passes."""
    features = {feature.name: feature for feature in schema.features}
    categories = [feature for feature in schema.features if isinstance(feature, Category)]
    blurred = {f.name: numbers[f.name] for f in schema.numbers if not numbers[f.name].is_flag}
    for _ in range(_PASSES):
        if not (counted := {*blurred, *(category.name for category in categories)}):
            break
        request = Histograms(skipped=tuple(name for name in features if name not in counted))
        sized, noise = releases.sized(
            request, _HISTOGRAMS * math.sqrt(len(counted) / len(features))
        )
        n_bins = int(np.clip(_NOISE_IN_A_BIN * releases.patients / noise, _FEWEST_BINS, _MOST_BINS))
        edges = np.reshape([own.edges(n_bins) for own in blurred.values()], (-1, n_bins - 1))
        totals = releases.ask(update(sized, arrays={"edges": edges}))
        for own, own_edges, counts in zip(blurred.values(), edges, totals["bins"], strict=True):
            own.update(own_edges, counts, noise, releases.patients)
        level_counts = iter(np.maximum(totals["levels"], noise / 2))
        for category in categories:
            noisy = {level: next(level_counts) for level in category.levels}
            features[category.name] = _with_shares(category, noisy, releases.patients, study)
        categories = []
    for number in schema.numbers:
        features[number.name] = update(number, **numbers[number.name].statistics())
    return update(schema, features=tuple(features.values()))


def _with_shares(
    category: Category, counts: Mapping[str, float], patients: float, study: Study
) -> Category:
    commonest = sorted(counts, key=lambda level: -counts[level])
    kept = natural_order(commonest[: study.preprocessing.max_levels])
    found = [counts[level] for level in kept]
    return update(
        category, levels=tuple(kept), shares=rough_shares(found, max(sum(found), patients))
    )
