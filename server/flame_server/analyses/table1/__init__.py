"""Table 1: the characteristics of all the study's patients, overall and by outcome."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.table1 import (
    CAUTION,
    COUNT_BOUND,
    Characteristics,
    CountRanges,
    CountStrata,
    centre_of,
)
from flame_common.data.outcomes import Survival
from flame_common.data.schema import Category, Feature, Number
from flame_common.data.table1 import (
    MISSING,
    OVERALL,
    Amount,
    ByColumn,
    Characteristic,
    Count,
    Table1,
    amounts,
    cells_of,
    decimals_for,
    described,
    is_amount,
    printed_levels,
)
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.numerics.counts import nearest_counts
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Setup
from flame_common.protocol.sums import Totals
from flame_common.system.terminal import counted, some
from flame_server.analyses.table1.counts import printable_counts
from flame_server.analyses.table1.groups import Groups, fewest_described, plan_groups
from flame_server.analyses.table1.quartiles import find_quartiles
from flame_server.federation.federation import Federation

_MARGIN = 3  # standard deviations of noise, by which a row or a spread must show
_FENCE = 1.5  # Tukey's, in interquartile ranges
_MOST_IN_A_TAIL = 0.15  # of the variance
_MOMENTS = ("distances", "squares")


def describe_patients(federation: Federation, task: Task, model: Model) -> dict[str, Any] | None:
    if not described(task.schema):
        return None
    return tabulate(federation).model_dump(mode="json", exclude_defaults=True)


def tabulate(federation: Federation) -> Table1:
    setup = federation.setup
    strata = federation.sum(CountStrata())
    groups = plan_groups(strata, setup.scope, sites_differ=_have_differed(federation))
    request = Characteristics(groups=groups.of_strata, cautions=groups.cautions)
    totals = federation.sum(request)

    def count(ranges: NDArray[np.int64]) -> Floats:
        caution, arrays = groups.overall_caution, {"ranges": ranges}
        request = CountRanges(groups=groups.of_strata, caution=caution, arrays=arrays)
        return federation.sum(request)["counts"]

    figures = _Figures(setup, groups, request, totals)
    is_whole = totals["fractions"] < max(4 * setup.cohort.privacy.cell_noise, 0.5)
    present, fewest = figures.present(), setup.scope.min_patients
    searched = np.where(present >= fewest_described(setup.scope), present, 0)
    quartiles = find_quartiles(count, amounts(setup.inputs), searched, is_whole, fewest)
    return Table1(
        columns=(OVERALL, *_headings(setup, groups, strata["patients"].sum(axis=0))),
        patients=tuple(_with_overall(groups.patients).tolist()),
        min_patients=fewest,
        characteristics=tuple(figures.characteristics(quartiles, is_whole)),
        notes=tuple(_notes(setup, groups, len(federation.sites) - federation.answered)),
    )


def _have_differed(federation: Federation) -> bool:
    """Whether any site has missed a sum of the run."""
    statuses = federation.dispatcher.statuses.snapshot()["sites"]
    rounds = {statuses[site]["rounds"] for site in federation.sites}
    return len(rounds) > 1 or federation.answered < len(federation.sites)


def _with_overall(by_group: NDArray[Any]) -> NDArray[Any]:
    """Groups are the last axis. A lone group is the overall column itself."""
    if by_group.shape[-1] == 1:
        return by_group
    return np.concatenate([by_group.sum(axis=-1, keepdims=True), by_group], axis=-1)


def _headings(setup: Setup, groups: Groups, patients: Floats) -> Iterator[str]:
    for group in range(len(groups.patients) if len(groups.patients) > 1 else 0):
        strata = np.flatnonzero((np.array(groups.of_strata) == group) & (patients > 0))
        names = [setup.inputs.classes[stratum] for stratum in strata]
        yield " or ".join(names) if len(names) <= 3 else f"{len(names)} other classes"


class _Figures:
    """Works out each characteristic from the totals of `Characteristics`."""

    def __init__(
        self, setup: Setup, groups: Groups, request: Characteristics, totals: Totals
    ) -> None:
        self._scope, self._patients, self._totals = setup.scope, groups.patients, totals
        self._inputs = set(setup.inputs.feature_names)  # the outcome itself has wider limits
        self._features = described(setup.inputs, setup.cohort.target)
        ends = np.cumsum([len(cells_of(feature)) for feature in self._features])
        self._counts = np.split(totals["counts"], ends[:-1])
        noise = COUNT_BOUND * setup.cohort.privacy.cell_noise * math.hypot(*groups.cautions)
        self._least = max(setup.scope.min_patients - 0.5, _MARGIN * noise)
        summands = request.summands(setup.inputs)
        self._noise_variances = [
            _with_overall(np.square(setup.noise(summands[name]))) for name in _MOMENTS
        ]

    def _occupied(self, feature: Feature, noisy: Floats) -> NDArray[np.bool_]:
        """The schema's own levels have enough patients. Other levels and gaps may have none."""
        known = len(feature.levels) if isinstance(feature, Category) else len(noisy) - 1
        return np.asarray((np.arange(len(noisy)) < known) | (noisy.sum(axis=1) >= self._least))

    def present(self) -> Floats:
        """The patients with a value, by amount and column."""
        by_group = [
            nearest_counts(noisy[self._occupied(feature, noisy)].T, self._patients)[:, 0]
            for feature, noisy in zip(self._features, self._counts, strict=True)
            if is_amount(feature)
        ]
        return _with_overall(np.reshape(by_group, (-1, len(self._patients))))

    def characteristics(
        self, quartiles: Floats, is_whole: NDArray[np.bool_]
    ) -> Iterator[Characteristic]:
        moments = (_with_overall(self._totals[name]) for name in _MOMENTS)
        by_amount = zip(self.present(), *moments, quartiles, is_whole, strict=True)
        for feature, noisy in zip(self._features, self._counts, strict=True):
            levels, missing = self._counted(feature, noisy)
            amount = None
            if isinstance(feature, Number) and is_amount(feature):
                amount = self._amount(feature, *next(by_amount))
            yield Characteristic(
                name=feature.name,
                amount=amount,
                levels=levels,
                missing=missing,
                is_patchy=feature.is_patchy,
            )

    def _counted(self, feature: Feature, noisy: Floats) -> tuple[tuple[Count, ...], Count | None]:
        names, fewest = cells_of(feature), self._scope.min_patients
        occupied, counts = self._occupied(feature, noisy), np.zeros(noisy.shape, np.int64)
        counts[occupied] = printable_counts(noisy[occupied], self._patients, fewest)
        counts, everyone = _with_overall(counts), _with_overall(self._patients)
        printed = [at for at in printed_levels(feature) if occupied[at]]
        has_gaps = occupied[-1] and len(names) - 1 not in printed
        with_value = everyone - counts[-1] if has_gaps else everyone

        def row(at: int, among: NDArray[np.int64]) -> Count:
            shares = np.where(counts[at] >= fewest, counts[at] / np.maximum(among, 1), np.nan)
            # The patients who lack a patchy column are those of a site or two.
            shown = np.where(np.isnan(shares) | feature.is_patchy, None, counts[at])
            return Count(
                level=names[at],
                patients=tuple(shown),
                percent=_rounded(100 * shares, 0 if feature.is_patchy else 1),
                smd=_smd(shares, shares * (1 - shares)) if among is with_value else None,
            )

        missing = row(len(names) - 1, everyone) if has_gaps else None
        if missing and feature.is_patchy:  # by outcome, it would be that site's own outcomes
            missing = Count(level=MISSING, patients=(None,), percent=missing.percent[:1])
        return tuple(row(at, with_value) for at in printed), missing

    def _amount(
        self,
        number: Number,
        present: Floats,
        distances: Floats,
        squares: Floats,
        quartiles: Floats,
        is_whole: bool,
    ) -> Amount:
        present = np.where(present >= fewest_described(self._scope), present, np.nan)
        (centre, reach), shift = centre_of(number), distances / present
        about_mean, (in_distances, in_squares) = squares - present * shift**2, self._noise_variances
        mean = np.clip(centre + reach * shift, *number.limits or ())
        variance = reach**2 * about_mean.clip(0) / np.maximum(present - 1, 1)
        q1, median, q3 = np.where(np.isnan(present), np.nan, quartiles.T)
        decimals, spread = decimals_for(number.scale), q3[0] - q1[0]
        # The few most extreme patients are read as the limits, so their true part is unknown.
        ends, fewest = np.array(number.reached), self._scope.min_patients
        is_far = (ends < q1[0] - _FENCE * spread) | (ends > q3[0] + _FENCE * spread)
        is_heavy = fewest * (ends - mean[0]) ** 2 > _MOST_IN_A_TAIL * present[0] * variance[0]
        if number.name in self._inputs and (is_far & is_heavy).any():
            mean = variance = np.full_like(mean, np.nan)
        # The noise is sized to the column's reach, which a long tail puts far beyond a group's own.
        noise = np.sqrt(in_squares + 4 * shift**2 * in_distances)
        is_swamped = (noise > 0) & (about_mean < _MARGIN * noise)
        variance[is_swamped] = np.nan
        mean[is_swamped & (_MARGIN * reach * np.sqrt(in_distances) / present > q3 - q1)] = np.nan
        finer = 0 if is_whole else max(decimals, decimals_for(spread) if spread > 0 else 0)
        return Amount(
            mean=_rounded(mean, decimals + 1),
            sd=_rounded(np.sqrt(variance), decimals + 1),
            q1=_rounded(q1, finer),
            median=_rounded(median, finer),
            q3=_rounded(q3, finer),
            smd=_smd(mean, variance),
            decimals=decimals_for(number.scale, is_whole=is_whole),
            quartile_decimals=finer,
        )


def _rounded(values: Iterable[float], decimals: int) -> ByColumn:
    return tuple(None if math.isnan(value) else round(float(value), decimals) for value in values)


def _smd(means: Floats, variances: Floats) -> float | None:
    """The second of two outcomes less the first, over the root of their mean variance."""
    if len(means) != 3 or not variances[1:].sum() > 0:
        return None
    return round(float(means[2] - means[1]) / math.sqrt(variances[1:].mean()), 3)


def _notes(setup: Setup, groups: Groups, absent_sites: int) -> Iterator[str]:
    fewest, study = setup.scope.min_patients, setup.cohort
    if absent_sites:
        yield f"The table lacks the patients of {counted(absent_sites, 'site')}."
    if study.visits.time:
        yield "The values are each patient's last known ones, as the model sees them."
    elif setup.scope.rows_a_patient > 1:
        yield "Of a patient with several rows, only one is counted, with its outcome."
    if noise := COUNT_BOUND * study.privacy.cell_noise:
        size = "a patient" if noise == 1 else f"{noise:g} patients"
        yield (
            f"The numbers of patients are exact. Every other count carries protective noise of "
            f"about {size}, and each mean and quartile moves as if a patient or two had changed."
        )
    if noise and max(groups.cautions) > 1:
        yield f"Some columns have {CAUTION} times that noise, as other sums differ by few patients."
    yield (
        f"A count under {fewest} is shown as <{fewest}, and the others are adjusted to add up "
        "without giving it away. Percentages are of the patients with a value. Where too few lack "
        "one, there is no Missing row."
    )
    if amounts(setup.inputs):
        yield (
            "Values far beyond those that several patients reach are read as the model's limits. "
            f"NA: fewer than {fewest_described(setup.scope)} patients have a value, or a mean and "
            "SD would rest on the few patients of a long tail, or be decided by the noise."
        )
    if isinstance(setup.inputs.outcome, Survival):
        yield (
            "Follow-up is the time to the event or to the last contact. The columns are by how it "
            "ended, whenever that was, so their sizes give no risk."
        )
    if len(groups.patients) == 2:
        yield "SMD: the standardised mean difference, of the second outcome less the first."
    if len(groups.patients) < len(groups.of_strata):
        yield "An outcome with few patients, or at few sites, has no column of its own."
    if patchy := [repr(f.name) for f in described(setup.inputs) if f.is_patchy]:
        yield (
            f"Some sites lack {some(patchy, 12)} far more often than others. The table describes "
            "the recorded values, not those drawn for the model, and leaves out counts that "
            "would be those sites' own."
        )
