"""Which features enough patients stand behind, and their statistics, from noisy sums."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.preprocessing import CountValues, Moments
from flame_common.data.schema import LIMIT_MARGIN, Category, Feature, Number, Schema
from flame_common.protocol.sums import above_noise
from flame_common.study.file import update
from flame_common.system.terminal import counted, some
from flame_common.tables import value_key
from flame_server.federation.federation import Federation
from flame_server.preprocessing.giveaways import find_giveaways
from flame_server.preprocessing.histograms import with_histograms
from flame_server.preprocessing.quantiles import find_quantiles
from flame_server.preprocessing.twins import find_twins

Floats = NDArray[np.float64]
_HIGHEST_CODE = 9


class FeatureFit:
    """Fits the features of the federation's draft schema. `left_out` says why each other went."""

    def __init__(self, federation: Federation, *, sites_can_differ: bool = False) -> None:
        self._sites_can_differ = sites_can_differ
        self._federation, self._draft = federation, federation.setup.inputs
        self._scope, self._noise = federation.setup.scope, federation.setup.cell_noise
        # What only one site's patients have would stand for that site. Counts of sites are noisy.
        self._several_sites = min(2, self._scope.min_sites) - 0.5
        self._present: dict[str, float] = {}
        self._reached: dict[str, tuple[float, float]] = {}
        self._whole: set[str] = set()
        self.left_out: dict[str, str] = {}
        self.warnings: list[str] = []
        self.giveaways: list[str] = []

    def fit(self) -> Schema:
        federation = self._federation
        schema = update(self._draft, features=tuple(self._supported()))
        if not schema.features:
            return schema
        federation.use_schema(schema)
        drafted = schema.numbers
        n_gaps = np.array([self._rows - self._present[name] for name in schema.feature_names])
        totals = federation.sum(Moments(arrays={"gaps": n_gaps / self._rows}))
        moments = zip(totals["distances"], totals["squares"], totals["elsewhere"], strict=True)
        features = [
            self._scaled(f, *next(moments)) if isinstance(f, Number) else f for f in schema.features
        ]
        gaps = (rough_shares([count], self._rows)[0] for count in n_gaps)
        schema = update(schema, features=tuple(update(f, gaps=next(gaps)) for f in features))
        self.giveaways = list(
            find_giveaways(federation.setup, totals["by_class"], self._unweighted_rows)
        )
        self.warnings += self.giveaways
        schema = update(schema, features=tuple(self._with_patchy(schema, totals["unlike"])))
        varying = dict(zip((n.name for n in drafted), totals["varying"], strict=True))
        schema = update(schema, features=tuple(self._varying_widely(schema, varying)))
        if not schema.features:
            return schema
        federation.use_schema(schema)
        schema, twins = find_twins(federation.sum, federation.setup, self._rows)
        self.left_out |= twins
        self._name_patchy(schema)
        self._name_codes(schema)
        if not any(number.is_patchy for number in schema.numbers):
            return schema
        return with_histograms(federation.sum, federation.setup, schema)

    def _with_patchy(self, schema: Schema, unlike_sites: Floats) -> Iterator[Feature]:
        for feature, sites in zip(schema.features, unlike_sites, strict=True):
            if sites < 0.5 or not self._sites_can_differ:
                yield feature
            elif isinstance(feature, Number) or feature.mode:
                yield update(feature, is_patchy=True)
            else:  # a blank cannot be drawn for, since elsewhere it means "no"
                self.left_out[feature.name] = "a tick box whose blanks would tell the site"

    def _varying_widely(self, schema: Schema, sites: dict[str, float]) -> Iterator[Feature]:
        for feature in schema.features:
            if isinstance(feature, Category) or sites[feature.name] >= self._several_sites:
                yield feature
            elif not schema.is_trend(feature):
                self.left_out[feature.name] = "constant at all sites but one"

    def _name_patchy(self, schema: Schema) -> None:
        patchy = (f for f in schema.features if f.is_patchy and not schema.is_trend(f))
        if names := [f"'{feature.name}'" for feature in patchy]:
            self.warnings.append(
                f"Some sites lack {some(names)} far more often than others. So that a missing "
                "value cannot stand for the site, it is drawn from the column's other values."
            )

    def _name_codes(self, schema: Schema) -> None:
        names = []
        for number in schema.numbers:
            low, high = map(round, self._reached[number.name])
            is_short = low >= 0 and low + 2 <= high <= _HIGHEST_CODE and not number.is_two_valued
            if is_short and number.name in self._whole and not schema.is_trend(number):
                names.append(f"'{number.name}' ({low} to {high})")
        if names:
            self.warnings.append(
                f"A few whole numbers are read as amounts in {some(names, 12)}. If they are codes "
                "for categories, list the column under `categorical`."
            )

    def _supported(self) -> Iterator[Feature]:
        draft, scope, federation = self._draft, self._scope, self._federation
        totals = federation.sum(CountValues())
        self._rows = self._unweighted_rows = float(totals["rows"])
        if draft.is_by_patient:
            self._rows = float(totals["patients"]) * scope.rows_a_patient
        decades = above_noise(totals["decades"], self._noise)
        quantiles = iter(find_quantiles(federation.sum, federation.setup, decades).tolist())
        fractions = zip(draft.numbers, above_noise(totals["fractions"], self._noise), strict=True)
        self._whole = {number.name for number, count in fractions if count < scope.min_rows}
        level_counts = iter(totals["levels"].tolist())

        all_gaps = above_noise(totals["gaps"], self._noise)
        for feature, gaps, sites, sites_with_others in zip(
            draft.features, all_gaps, totals["sites"], totals["sites_with_others"], strict=True
        ):
            name, present = feature.name, self._rows - gaps
            fitted: Feature | None
            if isinstance(feature, Number):
                low, median, high = next(quantiles)
                only_value = value_key(float(f"{median:.12g}"))
                median = min(max(median, low), high)
                self._reached[name], margin = (low, high), LIMIT_MARGIN * (high - low)
                limits = low - margin, high + margin
                fitted = update(feature, median=median, limits=limits) if low < high else None
            else:
                counts = {level: next(level_counts) for level in feature.levels}
                only_value = max(counts, key=lambda level: counts[level])
                others = next(level_counts)
                if others >= scope.min_rows and sites_with_others < self._several_sites:
                    self.left_out[f"{name}: other labels"] = "found at only one site"
                    others = 0
                elif others >= scope.min_rows:
                    self.left_out[f"{name}: other labels"] = "too few sites share each; read as one"
                fitted = self._category(feature, counts, others, present)
            # One value and many missing values is a tick box.
            if not fitted and min(present, gaps) >= scope.min_rows and not draft.is_trend(feature):
                shares = rough_shares([present], self._rows)
                fitted = Category(name=name, levels=(only_value,), mode=None, shares=shares)
                fitted = update(fitted, is_patchy=feature.is_patchy)

            if sites < 0.5:
                why = "empty"
            elif present < scope.min_rows:
                why = self._few("{} patients have a value")
            elif sites < scope.min_sites - 0.5:
                why = f"values at fewer than {scope.min_sites} sites"
            elif not fitted:
                why = self._few("constant, or {} patients differ")
            else:
                self._present[name] = present
                yield fitted
                continue
            # What does not change, such as a year of birth, has no trend to be missed.
            if not draft.is_trend(feature):
                self.left_out[name] = why

    def _few(self, reason: str) -> str:
        reason, most = (
            reason.format(f"fewer than {self._scope.min_patients}"),
            self._scope.rows_a_patient,
        )
        if self._draft.is_by_patient:
            return f"{reason}, counting each by the share of their rows"
        return reason if most == 1 else f"{reason}, counting {most} rows as one"

    def _category(
        self, feature: Category, counts: dict[str, float], others: float, present: float
    ) -> Category | None:
        fewest = self._scope.min_rows
        commonest = sorted(counts, key=lambda level: -counts[level])
        common = [level for level in commonest if counts[level] >= fewest]
        kept = set(common[: self._draft.preprocessing.max_levels])
        # Rows of no kept level are all zeros, which must not single out a few patients either.
        has_others = others + sum(counts[level] for level in counts if level not in kept) >= fewest
        if len(kept) + has_others < 2:
            return None
        why = self._few("a level of {} training patients")
        self.left_out |= {f"{feature.name} = {level}": why for level in commonest[len(common) :]}
        if surplus := len(common) - len(kept):
            self.left_out[f"{feature.name}: {counted(surplus, 'level')}"] = "beyond max_levels"
        levels = tuple(level for level in feature.levels if level in kept)
        found = [counts[level] for level in levels]
        shares = rough_shares(found, max(present, sum(found)) if has_others else sum(found))
        return update(
            feature, levels=levels, mode=commonest[0], shares=shares, other_is_gap=not has_others
        )

    def _scaled(self, number: Number, distances: float, squares: float, elsewhere: float) -> Number:
        assert number.limits
        (low, high), present = self._reached[number.name], self._present[number.name]
        width, shift = number.limits[1] - number.limits[0], distances / present
        mean, variance = number.median + width * shift, width**2 * (squares / present - shift**2)
        # Enough patients lie at each end, so only noise could give a mean or variance beyond this.
        least = (high - low) * self._scope.min_rows / present / 2
        inner = min(max(mean, low + least), high - least)
        at_the_ends = (inner - low) * (high - inner)
        # Values beyond the ends can make up for the variance that those between them lack.
        is_full = (at_the_ends - variance) * present < (high - low) ** 2 * max(self._noise, 1e-3)
        if is_full and elsewhere < min(3 * self._scope.min_rows, present / 3):
            return update(number, mean=inner, scale=math.sqrt(at_the_ends), limits=(low, high))
        return update(number, mean=mean, scale=math.sqrt(max(variance, (high - low) * least / 2)))


def rough_shares(counts: list[float], total: float) -> tuple[float, ...]:
    """In whole percent, so that the model does not carry a rare level's count."""
    percents = np.diff(np.round(100 * np.cumsum([0, *counts]) / total))
    return tuple((percents / 100).tolist())
