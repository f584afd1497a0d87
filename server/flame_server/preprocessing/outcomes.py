"""The scale of a time or a number, from noisy counts.

A range that holds few patients is never looked into, so no patient's own time or value shows.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.labels import Description
from flame_common.computations.outcomes import CountTargets, LifeTable, TargetMoments
from flame_common.computations.preprocessing import DECADES
from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.schema import LIMIT_MARGIN, Schema
from flame_common.errors import FlameError
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Totals, above_noise
from flame_common.scoring.outcomes.follow_up import spaced
from flame_common.study import Study
from flame_common.study.defaults import check_outcome
from flame_common.study.file import update
from flame_common.system.terminal import some
from flame_common.tables.numerals import is_number
from flame_server.federation.federation import Federation
from flame_server.preprocessing.quantiles import find_quantiles

Floats = NDArray[np.float64]
_INTERVALS_OF_EVENTS, _FEWEST_LEAVING = 10, 12
_MOST_CENSORED, _FEW_CENSORED = 0.25, 0.04  # of those at risk in an interval; of all patients
_MOST_HALVINGS = 8
_FOLLOWED_AT_A_HORIZON = 0.1  # of the patients, unless the study names its horizons
_LEAST_GAIN = 3  # in log-likelihood, for an early interval without events
_LEAST_EVENTS = 0.25  # a noisy count is raised to this, so that no hazard is zero


def draft_outcome(
    study: Study, descriptions: Mapping[str, Description]
) -> Survival | Continuous | None:
    """None for classes. One site with many different numbers makes the target continuous."""
    settings = study.outcome
    if settings.time:
        horizons = (years,) if (years := study.conversion.years) else settings.horizons
        return Survival(**settings.model_dump(exclude={"kind", "horizons"}), horizons=horizons)
    if not any(description.has_many_numbers for description in descriptions.values()):
        return None
    worded = [site for site, own in descriptions.items() if not all(map(is_number, own.labels))]
    if worded:
        raise FlameError(
            f"'{study.target}' holds many different numbers at some sites, but words at "
            f"{some(worded)}. Recode it there, or list those words under `missing`."
        )
    check_outcome(study, "continuous")
    return Continuous()


def describe_outcome(target: str, schema: Schema) -> str | None:
    outcome = schema.outcome
    if isinstance(outcome, Survival) and not schema.is_conversion:
        values = f"The event is {' or '.join(outcome.event) or '1, yes or true'}"
        if outcome.competing:
            values += f", and {' or '.join(outcome.competing)} competes with it"
        return (
            f"Outcome: the time to '{target}', from '{outcome.time}'. {values}. Risks are given at "
            f"{', '.join(f'{horizon:g}' for horizon in outcome.horizons)}; outcome.horizons can "
            f"be up to {outcome.ends[-1]:g}."
        )
    if isinstance(outcome, Continuous):
        return (
            f"Outcome: '{target}' is read as a continuous number (mean {outcome.mean:.3g}, SD "
            f"{outcome.scale:.3g}). If it holds codes for classes, set outcome.kind=classes."
        )
    return None


def fit_outcome(federation: Federation, rows: int) -> Schema:
    """The federation's schema, with its outcome fitted to so many training rows."""
    schema = federation.setup.inputs
    if isinstance(schema.outcome, Survival):
        return update(schema, scored=_fit_survival(federation, schema.outcome))
    if isinstance(schema.outcome, Continuous):
        return update(schema, scored=_fit_continuous(federation, rows))
    return schema


def _count(federation: Federation, edges: Floats) -> Floats:
    """As (searches, ranges, classes). A range includes its lower edge."""
    return federation.sum(CountTargets(arrays={"edges": edges}))["counts"]


def _count_times(federation: Federation, edges: Floats) -> Floats:
    """A range of time includes its upper edge instead."""
    return _count(federation, np.where(edges > 0, np.nextafter(edges, np.inf), 0))


def _fit_continuous(federation: Federation, rows: int) -> Continuous:
    setup = federation.setup

    def count_digits(request: SumRequest) -> Totals:
        edges = request.arrays["edges"]
        edges = np.insert(edges, 1, np.nextafter(edges[:, 0], np.inf), axis=1)
        return {"counts": _count(federation, edges)[..., 0]}

    decades = above_noise(_count(federation, DECADES[None])[..., 0], setup.cell_noise)
    ((low, median, high),) = find_quantiles(count_digits, setup, decades).tolist()
    if low >= high:
        raise FlameError(
            f"Fewer than {setup.scope.min_patients} training patients differ from the others in "
            f"'{setup.cohort.target}', so there is nothing to learn. Check --target."
        )
    median = min(max(median, low), high)
    reach = max(high - median, median - low) + LIMIT_MARGIN * (high - low)
    totals = federation.sum(TargetMoments(middle=median, reach=reach, ends=(low, high)))
    shift = float(totals["distances"]) / rows
    least = ((high - low) / reach) ** 2 * setup.scope.min_rows / rows / 4
    variance = max(float(totals["squares"]) / rows - shift**2, least)
    is_floor, is_ceiling = totals["beyond"] < 1 + setup.cell_noise
    is_positive = low >= 0 and not decades[0, DECADES[:-1] < 0].any()
    return Continuous(
        mean=median + reach * shift,
        scale=reach * math.sqrt(variance),
        floor=low if is_floor else 0 if is_positive else None,
        ceiling=high if is_ceiling else None,
    )


def _fit_survival(federation: Federation, outcome: Survival) -> Survival:
    (ends, counts), fewest = _ranges(federation), federation.setup.scope.min_rows
    # Follow-up ends where few remain, or after a range in which many leave at once.
    last = _last_range(counts, fewest)
    ends = ends[: last + int(counts[last].sum() >= 2 * fewest)]
    if not ends.any():
        raise FlameError(
            f"Too few training patients have a time above zero in '{outcome.time}'. Check --time."
        )
    outcome = update(outcome, horizons=outcome.horizons or _default_horizons(ends, counts, fewest))
    if outcome.horizons[-1] > ends[-1] and federation.setup.inputs.is_conversion:
        raise FlameError(
            f"conversion.years is {outcome.horizons[-1]:g}, but too few patients are followed "
            f"beyond {ends[-1]:g} years after the landmark. Give a span up to that."
        )
    if outcome.horizons[-1] > ends[-1]:
        raise FlameError(
            f"outcome.horizons has {outcome.horizons[-1]:g}, but too few patients are followed "
            f"beyond {ends[-1]:g} in '{outcome.time}'. Give times up to that, in the column's own "
            "unit."
        )
    ends, counts, at_horizons = _divided_at(federation, outcome.horizons, ends, counts)
    kept = _merged(ends, counts, at_horizons, fewest)
    kept = [*_quiet_start(ends[: kept[0] + 1], counts[: kept[0] + 1], fewest), *kept]
    outcome = update(outcome, ends=tuple(ends[kept].tolist()))
    federation.use_schema(update(federation.setup.inputs, scored=outcome))
    return _with_hazards(outcome, federation.sum(LifeTable()))


def _ranges(federation: Federation) -> tuple[Floats, Floats]:
    """The upper ends of ranges of time, and the rows of each class in them.

    Starting from powers of ten, a range is halved while it is too full for one interval, or holds
    the end of follow-up.
    """
    setup, fewest = federation.setup, federation.setup.scope.min_rows
    edges = DECADES[DECADES >= 0]
    counts = _count_times(federation, edges[None])[0]
    counts *= above_noise(counts.sum(axis=1, keepdims=True), 1.25 * setup.cell_noise) > 0
    for _ in range(_MOST_HALVINGS):
        is_open = _fullness(counts, _reaching(counts), counts.sum(axis=0), fewest) > 1
        last = _last_range(counts, fewest)
        is_open[last] |= counts[last].sum() >= 2 * fewest
        is_open[0] = False  # times of zero
        if not len(at := np.flatnonzero(is_open)):
            break
        middles = np.array([_round_middle(*edges[index : index + 2]) for index in at])
        lower = _count_times(federation, np.column_stack([edges[at], middles]))[:, 0]
        counts[at] -= lower
        edges, counts = np.insert(edges, at + 1, middles), np.insert(counts, at, lower, axis=0)
    return np.append(0, edges[2:]), counts


def _fullness(counts: Floats, reaching: Floats, totals: Floats, fewest: float) -> Floats:
    """1 for a range with an interval's share of the events, or with as many censored as it may.

    The hazard is taken to be constant within an interval, which biases it if many are censored.
    """
    least = max(_FEWEST_LEAVING, 2 * fewest)
    events = counts[..., 1:].sum(axis=-1) / max(totals[1:].sum() / _INTERVALS_OF_EVENTS, least)
    allowed = np.maximum(_MOST_CENSORED * reaching, max(_FEW_CENSORED * totals.sum(), least))
    return np.asarray(np.maximum(events, counts[..., 0] / allowed))


def _reaching(counts: Floats) -> Floats:
    return np.asarray(counts.sum(axis=1)[::-1].cumsum()[::-1])


def _last_range(counts: Floats, fewest: float) -> int:
    """The last one that enough rows reach."""
    return int(np.flatnonzero(_reaching(counts) >= fewest).max(initial=0))


def _round_middle(low: float, high: float) -> float:
    return round(float(low + high) / 2, -math.floor(math.log10((high - low) / 2)))


def _divided_at(
    federation: Federation, horizons: Sequence[float], ends: Floats, counts: Floats
) -> tuple[Floats, Floats, list[int]]:
    """The ranges, divided at the horizons, and the position of the end that stands for each.

    A part that would be too short to hold enough rows is not counted, and the nearer end serves.
    """
    fewest, at_horizons = federation.setup.scope.min_rows, []
    for horizon in horizons:
        at = int(ends.searchsorted(horizon))
        share = (horizon - ends[at - 1]) / (ends[at] - ends[at - 1])
        if min(share, 1 - share) * counts[at].sum() >= fewest:
            ((lower,),) = _count_times(federation, np.array([[ends[at - 1], horizon]]))
            ends, counts = np.insert(ends, at, horizon), np.insert(counts, at, lower, axis=0)
            counts[at + 1] -= lower
        elif share < 0.5:
            at -= 1
        at_horizons.append(ends[at])
    return ends, counts, ends.searchsorted(at_horizons).tolist()


def _merged(ends: Floats, counts: Floats, at_horizons: list[int], fewest: float) -> list[int]:
    """The positions of the intervals' ends. The horizons' come first, so that the constant hazard
    within an interval does not decide their risks. The other ranges join into nearly full
    intervals. Enough rows leave in each, and in the last one too.
    """
    left, reaching, totals = counts.sum(axis=1).cumsum(), _reaching(counts), counts.sum(axis=0)
    kept = spaced([at for at in at_horizons[::-1] if at], left, 2 * fewest, [len(ends) - 1])
    first = 0
    for at in range(1, len(ends) - 1):
        if _fullness(counts[first : at + 1].sum(axis=0), reaching[first], totals, fewest) >= 0.75:
            kept = spaced([at], left, 2 * fewest, kept)
        if at in kept:
            first = at + 1
    return kept


def _quiet_start(ends: Floats, counts: Floats, fewest: float) -> list[int]:
    """Where to part the first interval's ranges, if a constant hazard would put events in a
    stretch that has next to none, as in the years of youth when the time is an age.

    It is the likeliest point of change. A stretch counts as holding a few events even if it has
    none, so that point does not follow the first patient.
    """
    events = counts[:, 1:].sum(axis=1).cumsum()
    before, passed = events.clip(fewest / 2), ends / ends[-1]
    after = events[-1] - before
    at = np.flatnonzero((before < fewest) & (after >= fewest) & (events[-1] * passed > 2 * before))
    parts = (before[at], passed[at]), (after[at], 1 - passed[at])
    gains = np.sum([seen * np.log(seen / (events[-1] * share)) for seen, share in parts], axis=0)
    return [int(at[gains.argmax()])] if gains.max(initial=0) > _LEAST_GAIN else []


def _default_horizons(ends: Floats, counts: Floats, fewest: float) -> tuple[float, ...]:
    """Up to three round times that enough patients reach, with enough events before them."""
    is_followed = _reaching(counts)[: len(ends)] >= _FOLLOWED_AT_A_HORIZON * counts.sum()
    has_events = counts[: len(ends), 1].cumsum() >= fewest
    earliest = float(ends[has_events].min(initial=ends[-1]))
    latest = max(float(ends[is_followed].max() or ends[-1]), earliest)
    usual, closer = (_round_times(digits, earliest, latest) for digits in ((1, 2, 5), range(1, 10)))
    return usual if len(usual) > 1 else closer or (latest,)


def _round_times(digits: Sequence[int], earliest: float, latest: float) -> tuple[float, ...]:
    """The last three in that span that are one of the `digits` times a power of ten."""
    power = math.floor(math.log10(latest))
    times = [float(f"{digit}e{each}") for each in (power - 1, power) for digit in digits]
    return tuple(time for time in times if earliest <= time <= latest)[-3:]


def _with_hazards(outcome: Survival, table: Totals) -> Survival:
    censored, events = table["leaving"][0].clip(0), table["leaving"][1:].clip(_LEAST_EVENTS)
    failed = events.sum(axis=0)
    at_risk = np.maximum(table["at_risk"], failed + 0.5)
    hazards = -np.log1p(-failed / at_risk) * events / failed
    censoring = censored / (at_risk - failed / 2)
    by_cause = tuple(map(tuple, hazards.tolist()))
    return update(outcome, hazards=by_cause, censoring=tuple(censoring.tolist()))
