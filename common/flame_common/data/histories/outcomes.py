"""Who converted, who stayed stable, and of whom it cannot be said."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import positions, require_column
from flame_common.data.histories.times import Floats, read_times
from flame_common.data.histories.visits import ROUNDING, Mask, Visits
from flame_common.errors import FlameError
from flame_common.study import CohortSettings


class ConversionStatus(IntEnum):
    """The first two are the study's classes. Patients with any other outcome are left out."""

    STABLE = 0
    CONVERTED = 1
    CENSORED = 2
    ALREADY_CONVERTED = 3
    OTHER_STAGE = 4


def count_outcomes(counts: NDArray[np.generic]) -> dict[str, int]:
    return {outcome.name.lower(): int(counts[outcome]) for outcome in ConversionStatus}


def describe_outcomes(counts: Mapping[str, int]) -> str:
    return (
        "{converted:,} converted and {stable:,} stayed stable. Left out: {censored:,} whose "
        "follow-up ends too early to say, {already_converted:,} who had converted by the landmark, "
        "and {other_stage:,} at another or an unknown stage"
    ).format_map(counts)


def find_outcomes(visits: Visits, settings: CohortSettings) -> NDArray[np.intp]:
    """Each patient's `ConversionStatus`."""
    study = settings.conversion
    assert study.years
    target = require_column(visits.frame, visits.source, settings.target, "the target")
    if not settings.isolates_patients:
        clock = require_column(visits.frame, visits.source, settings.visits.time or "", "the time")
        read_times(clock, settings.visits).require_spans(visits.source)
    is_labelled = target.notna().to_numpy()
    has_reached = positions(target, study.to_stage) >= 0 if study.to_stage else is_labelled
    if study.event_time:
        onset, clear_until = _from_event_times(visits, settings, has_reached, is_labelled)
    else:
        onset = visits.least(np.where(has_reached, visits.years, np.inf))
        # Seen well at two years and converted at four, a patient may have been either at three.
        is_clear = is_labelled & (visits.years < onset[visits.patients])
        clear_until = visits.greatest(np.where(is_clear, visits.years, np.nan))
    end, slack = study.landmark + study.years, study.slack + ROUNDING
    rules = {
        ConversionStatus.ALREADY_CONVERTED: onset <= study.landmark + ROUNDING,
        ConversionStatus.OTHER_STAGE: ~_is_admitted(visits, settings, target),
        ConversionStatus.CONVERTED: onset <= end + slack,
        ConversionStatus.STABLE: clear_until >= end - slack,
    }
    return np.select(list(rules.values()), list(rules), ConversionStatus.CENSORED).astype(np.intp)


def _is_admitted(visits: Visits, settings: CohortSettings, stages: pd.Series) -> Mask:
    """Whether the last stage on record at the landmark is one that the study starts from."""
    study = settings.conversion
    if study.event_time and not study.from_stage:
        return np.ones(len(visits.starts), bool)
    if study.stage_column:
        stages = require_column(visits.frame, visits.source, study.stage_column, "the stage")
    is_known = stages.notna().to_numpy()
    admits = positions(stages, study.from_stage) >= 0 if study.from_stage else is_known
    return np.append(admits, False)[visits.latest(is_known & visits.known_by(study.landmark))]


def _from_event_times(
    visits: Visits, settings: CohortSettings, has_reached: Mask, is_labelled: Mask
) -> tuple[Floats, Floats]:
    """When each patient converted, and until when they are known not to have. NaN if unknown."""
    source, name = visits.source, settings.conversion.event_time or ""
    events = read_times(require_column(visits.frame, source, name, "the event"), settings.visits)
    if not settings.isolates_patients:
        events.check(source, settings.visits)
        clock = require_column(visits.frame.head(1), source, settings.visits.time or "", "the time")
        has_dates = read_times(clock, settings.visits).is_date.any()
        if events.column.count() and events.is_date.any() != has_dates:
            raise FlameError(
                f"Of '{name}' and '{clock.name}' in {source}, only one holds dates. "
                "conversion.event_time must be on the same scale as visits.time."
            )
    years = events.years - visits.times[visits.starts][visits.patients]
    onset = visits.least(np.where(has_reached, years, np.nan))
    last_contact = visits.greatest(years)
    last_contact = np.where(np.isnan(last_contact), visits.greatest(visits.years), last_contact)
    # Where the target is the event's time itself, a blank is an answer: there was no event.
    has_answer = (visits.latest(is_labelled) >= 0) | (not settings.conversion.to_stage)
    never = np.where(has_answer, last_contact, np.nan)
    return onset, np.where(visits.latest(has_reached) >= 0, onset, never)
