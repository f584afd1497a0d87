"""How long each patient of a conversion study was followed from the landmark, and to what end."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import patient_keys, positions, require_column
from flame_common.data.histories.times import Floats, read_times
from flame_common.data.histories.visits import ROUNDING, Indices, Mask, Visits
from flame_common.data.outcomes.reading import read_flags
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.tables import value_key

_DECIMALS = 8  # of a year; 71.1 - 68.1 must not come out as short of 3


class ConversionStatus(IntEnum):
    """At the end of the forecast. A patient with one of the last three is left out."""

    STABLE = 0
    CONVERTED = 1
    COMPETING = 2
    CENSORED = 3
    ALREADY_CONVERTED = 4
    OTHER_STAGE = 5
    NO_FOLLOW_UP = 6


class Courses(NamedTuple):
    """Arrays with a value for each patient."""

    statuses: Indices
    endings: Indices  # of the whole follow-up: 0 censored, 1 converted, 2 the competing event
    years: Floats  # from the landmark to that ending

    @property
    def admitted(self) -> Mask:
        return self.statuses <= ConversionStatus.CENSORED


def count_outcomes(counts: NDArray[np.generic]) -> dict[str, int]:
    return {outcome.name.lower(): int(counts[outcome]) for outcome in ConversionStatus}


def describe_outcomes(counts: Mapping[str, int]) -> str:
    competing = ", {competing:,} had the competing event first" if counts["competing"] else ""
    return (
        "{converted:,} converted within the forecast, {stable:,} stayed stable to its end"
        + competing
        + " and {censored:,} are censored before it. Left out: {already_converted:,} who had "
        "converted by the landmark, {other_stage:,} at another or an unknown stage, and "
        "{no_follow_up:,} with no known follow-up after the landmark"
    ).format_map(counts)


def find_courses(visits: Visits, settings: CohortSettings) -> Courses:
    study = settings.conversion
    assert study.years
    end = study.landmark + study.years
    target = _column(visits, settings.target, "the target")
    clock = _column(visits, settings.visits.time, "the time")
    read_times(clock, settings.visits).require_spans(visits.source)
    is_competing = positions(target, settings.outcome.competing) >= 0
    is_staged = target.notna().to_numpy() & ~is_competing
    has_reached = positions(target, study.to_stage) >= 0 if study.to_stage else is_staged
    if study.event_time:
        noticed, clear_until = _from_event_times(visits, settings, target, has_reached)
        death = np.where(visits.latest(is_competing) >= 0, clear_until, np.nan)
    else:
        noticed = visits.least(np.where(has_reached, visits.years, np.nan))
        is_clear = is_staged & ~(visits.years >= noticed[visits.patients])
        clear_until = visits.greatest(np.where(is_clear, visits.years, np.nan))
        death = visits.least(np.where(is_competing, visits.years, np.nan))
    death = np.fmin(death, _deaths(visits, settings, clear_until))

    is_within_slack = (noticed > end) & (noticed <= end + study.slack + ROUNDING)
    onset = np.where(is_within_slack, end, noticed)
    if not study.event_time:
        onset = _between(np.fmax(clear_until, study.landmark), onset, visits, settings)
    followed = np.where(clear_until >= end - study.slack - ROUNDING, end, np.nan)
    ways = [~np.isnan(onset), ~np.isnan(death)]
    endings = np.select(ways, [1, 2], 0)
    until = np.select(ways, [np.fmin(onset, death), death], np.fmax(clear_until, followed))
    years = (until - study.landmark).round(_DECIMALS)

    rules = {
        ConversionStatus.ALREADY_CONVERTED: noticed <= study.landmark + ROUNDING,
        ConversionStatus.OTHER_STAGE: ~_is_admitted(visits, settings, target),
        ConversionStatus.NO_FOLLOW_UP: ~(years > 0),
        ConversionStatus.CONVERTED: (endings == 1) & (years <= study.years),
        ConversionStatus.COMPETING: (endings == 2) & (years <= study.years),
        ConversionStatus.STABLE: years >= study.years,
    }
    statuses = np.select(list(rules.values()), list(rules), ConversionStatus.CENSORED)
    return Courses(statuses.astype(np.intp), endings.astype(np.intp), years)


def _column(visits: Visits, name: str | None, role: str) -> pd.Series:
    return require_column(visits.frame, visits.source, name or "", role)


def _between(earliest: Floats, latest: Floats, visits: Visits, settings: CohortSettings) -> Floats:
    """An interval-censored time, imputed uniformly by a draw that follows from the patient's id.

    The visit that shows a conversion comes too late. The midpoint puts everyone who was seen at
    two years and at four on the same side of three.
    """
    ids = patient_keys(_column(visits, settings.id, "the id").iloc[visits.starts])
    draws = pd.util.hash_array(np.array([value_key(id) for id in ids], object)) / 2.0**64
    return np.asarray(latest - draws * (latest - earliest))


def _is_admitted(visits: Visits, settings: CohortSettings, stages: pd.Series) -> Mask:
    """Whether the last stage on record at the landmark is one that the study starts from."""
    study = settings.conversion
    if study.event_time and not study.from_stage:
        return np.ones(len(visits.starts), bool)
    if study.stage_column:
        stages = _column(visits, study.stage_column, "the stage")
    is_known = stages.notna().to_numpy()
    admits = positions(stages, study.from_stage) >= 0 if study.from_stage else is_known
    return np.append(admits, False)[visits.latest(is_known & visits.known_by(study.landmark))]


def _from_event_times(
    visits: Visits, settings: CohortSettings, target: pd.Series, has_reached: Mask
) -> tuple[Floats, Floats]:
    """When each patient converted, and until when they are known not to have. NaN if unknown."""
    years = _years_in(visits, settings, "event_time")
    onset = visits.least(np.where(has_reached, years, np.nan))
    last_contact = visits.greatest(years)
    last_contact = np.where(np.isnan(last_contact), visits.greatest(visits.years), last_contact)
    # Where the target is the event's time itself, a blank is an answer: there was no event.
    has_answer = visits.latest(target.notna().to_numpy()) >= 0
    never = np.where(has_answer | (not settings.conversion.to_stage), last_contact, np.nan)
    return onset, np.where(visits.latest(has_reached) >= 0, onset, never)


def _deaths(visits: Visits, settings: CohortSettings, clear_until: Floats) -> Floats:
    """By the columns for death; NaN for the living. An undated one ends the known follow-up."""
    study, years = settings.conversion, np.full(len(visits.starts), np.nan)
    if study.death_time:
        years = visits.greatest(_years_in(visits, settings, "death_time"))
    if study.death:
        flags = read_flags(_column(visits, study.death, "conversion.death"), visits.source)
        years = np.where(np.isnan(years), clear_until, years)
        years = np.where(visits.latest(flags) >= 0, years, np.nan)
    # A patient whose outcome is unknown is not known to have died without converting.
    return np.where(np.isnan(clear_until) & bool(study.event_time), np.nan, years)


def _years_in(visits: Visits, settings: CohortSettings, key: str) -> Floats:
    """The times in the column that a key of `conversion` names, from each first visit."""
    source, name = visits.source, getattr(settings.conversion, key)
    times = read_times(_column(visits, name, f"conversion.{key}"), settings.visits)
    times.check(source, settings.visits)
    clock = _column(visits, settings.visits.time, "the time").head(1)
    if (
        times.column.count()
        and times.is_date.any() != read_times(clock, settings.visits).is_date[0]
    ):
        raise FlameError(
            f"Of '{name}' and '{clock.name}' in {source}, only one holds dates. "
            f"conversion.{key} must be on the same scale as visits.time."
        )
    return times.years - visits.times[visits.starts][visits.patients]
