"""A table of visits as a study sees it: each patient's label, and what was known beforehand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from flame_common.data.columns import positions, require_column, retyped
from flame_common.data.histories.outcomes import (
    ConversionStatus,
    count_outcomes,
    describe_outcomes,
    find_courses,
)
from flame_common.data.histories.times import with_date_order
from flame_common.data.histories.trends import is_trend
from flame_common.data.histories.visits import Indices, Mask, Visits
from flame_common.data.inclusion import Screening
from flame_common.data.outcomes.reading import ENDINGS
from flame_common.data.patient_key import key_of_visits
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.study.histories import CONVERSION_TIME
from flame_common.system.terminal import some
from flame_common.tables import find_columns


@dataclass(frozen=True)
class Histories:
    settings: CohortSettings  # with the order of day and month settled, if the dates show it
    everyone: Visits
    included: Mask  # for each patient of `everyone`, whether they have a label and meet the rules
    known: Visits  # the visits of those patients that features may come from
    table: pd.DataFrame  # their last known values, and their labels
    statuses: Indices | None  # in a conversion study, each `ConversionStatus` in `everyone`
    screening: Screening

    @classmethod
    def of(
        cls, source: str, settings: CohortSettings, rows: pd.DataFrame, fixed: Sequence[str]
    ) -> "Histories":
        """`fixed` are the columns, such as a predefined split, with one value for a patient."""
        for name in rows.columns:
            if is_trend(name):
                raise FlameError(
                    f"'{name}' in {source} is named as FLAME names a trend. Rename it."
                )
        if not settings.id:
            settings = settings.model_copy(update={"id": key_of_visits(rows, source, settings)})
        strict = not settings.isolates_patients
        if strict:
            dated = find_columns(rows.columns, settings.history_columns)
            clock = with_date_order(settings.visits, (rows[name] for name in dated))
            settings = settings.model_copy(update={"visits": clock})
        everyone = Visits.of(source, rows, settings.id or "", settings.visits, strict=strict)
        everyone.check_duplicates([settings.target, *settings.history_columns, *fixed])
        target = require_column(everyone.frame, source, settings.target, "the target")

        courses = find_courses(everyone, settings) if settings.conversion.years else None
        statuses = courses.statuses if courses else None
        if courses:
            included = courses.admitted
            in_time = everyone.known_by(settings.conversion.landmark)
        else:
            last_labelled = everyone.latest(_is_labelled(everyone, target, settings))
            included = last_labelled >= 0
            in_time = np.arange(len(target)) <= last_labelled[everyone.patients]
        if not included.any():
            raise FlameError(f"{source} has no patient with a label. {_why_none(statuses, target)}")

        key = str(require_column(rows, source, settings.id or "", "the id").name)
        screening = Screening(
            source, settings, partial(_as_known, everyone, in_time), included, key
        )
        screening.check()
        included = included & screening.kept

        known = everyone.take(in_time & included[everyone.patients])
        if strict:
            as_text = [settings.id or "", settings.target, *settings.categorical]
            known = replace(known, frame=retyped(known.frame, as_text))
        table = known.last_values()
        for name in find_columns(rows.columns, fixed):
            table[name] = everyone.only_value(everyone.frame[name])[included]
        if courses:
            table[target.name] = pd.array(ENDINGS, "str").take(courses.endings[included])
            table[CONVERSION_TIME] = courses.years[included]
        return cls(settings, everyone, included, known, table, statuses, screening)

    @property
    def outcomes(self) -> Indices | None:
        """How many of the patients who meet the rules have each `ConversionStatus`."""
        return None if self.statuses is None else _counted(self.statuses[self.screening.kept])

    @property
    def unlabelled(self) -> int:
        return 0 if self.outcomes is not None else int((self.screening.kept & ~self.included).sum())

    @property
    def notes(self) -> tuple[str, ...]:
        used = (
            f"features come from {len(self.known.frame):,} of {len(self.everyone.frame):,} visits"
        )
        notes = (*self.everyone.notes, used)
        if self.outcomes is None:
            return notes
        # Another spelling of dementia would pass for a stable stage, so the stages are shown.
        target = require_column(self.everyone.frame, "", self.settings.target, "the target")
        stages = target.dropna().drop_duplicates().sort_values()
        to_stage = self.settings.conversion.to_stage
        endings = (*to_stage, *self.settings.outcome.competing)
        if to_stage and (others := list(stages[positions(stages, endings) < 0])):
            notes += (f"taken as not converted: {some(others)}",)
        return (*notes, describe_outcomes(count_outcomes(self.outcomes)))


def _is_labelled(everyone: Visits, target: pd.Series, settings: CohortSettings) -> Mask:
    is_labelled = target.notna().to_numpy()
    if not (time := settings.outcome.time):
        return is_labelled
    times = require_column(everyone.frame, everyone.source, time, "the time to the event")
    is_labelled = is_labelled & times.notna().to_numpy()
    # Which visit is a patient's last depends on their outcome, so it cannot be forecast from.
    if np.bincount(everyone.patients[is_labelled]).max(initial=0) > 1:
        raise FlameError(
            f"{everyone.source} has '{target.name}' and '{time}' at several visits of a patient. "
            "Give them only at the visit to forecast from, with the time counted from that visit. "
            "Later visits are then not used."
        )
    return is_labelled


def _as_known(everyone: Visits, in_time: Mask) -> pd.DataFrame:
    """Rules see what features see. A patient with no label is judged on all their visits."""
    has_none = everyone.latest(in_time) < 0
    return everyone.take(in_time | has_none[everyone.patients]).last_values()


def _counted(statuses: Indices) -> Indices:
    return np.bincount(statuses, minlength=len(ConversionStatus))


def _why_none(statuses: Indices | None, target: pd.Series) -> str:
    if statuses is None:
        return f"No visit with a time has a value in '{target.name}'."
    return (
        f"{describe_outcomes(count_outcomes(_counted(statuses)))}. Check the stages and the "
        "years under `conversion`, and visits.unit."
    )
