"""Settings of studies whose tables hold a row for each visit."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from flame_common.study.base import Settings, Texts
from flame_common.study.outcome import OutcomeSettings
from flame_common.tables import value_key

MAX_VISITS = 50
CONVERSION_CLASSES = ("stable", "converted")  # into which a forecast's risks are decided
CONVERSION_TIME = "years after the landmark"  # the column that each site works out


class VisitSettings(Settings):
    time: str | None = None
    """The column that orders a patient's visits: numbers, dates, or codes such as bl and m06."""
    unit: Literal["years", "months", "weeks", "days", "hours"] | None = None
    """What a time counts, if it is a number."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read a date such as 01/02/2020. Unset: as the column's other dates show."""
    duplicates: Literal["stop", "blank"] = "stop"
    """Where two rows of one visit disagree: stop, or take the value to be missing."""
    limit: int = Field(MAX_VISITS, ge=1, le=MAX_VISITS)
    """The most visits that a sequence model reads of a patient; it gets the latest."""


class Conversion(Settings):
    years: float | None = Field(None, gt=0)
    """Forecast who converts within this many years of the landmark. Unset: no conversion study."""
    landmark: float = Field(0, ge=0)
    """When the forecast is made, in years from a patient's first visit."""
    from_stage: Texts = ()
    """The stages at the landmark that admit a patient. Unset: any but those of `to_stage`."""
    to_stage: Texts = ()
    """The values of the target that count as converted."""
    stage_column: str | None = None
    """The column that `from_stage` is looked for in. Unset: the target."""
    event_time: str | None = None
    """A column with the time of conversion or else of last contact, on the visits' own scale."""
    death: str | None = Field(None, exclude_if=lambda name: name is None)
    """A column that is 1, yes or true for a patient who died, which competes with conversion."""
    death_time: str | None = Field(None, exclude_if=lambda name: name is None)
    """A column with the time of death, on the visits' scale. Without `death`, blank if alive."""
    slack: float = Field(0, ge=0)
    """A visit this many years before or after the end of the forecast counts as at its end."""

    @property
    def outcome_columns(self) -> list[str]:
        """Those beside the target that tell a patient's future, and so are never features."""
        return [name for name in (self.event_time, self.death, self.death_time) if name]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.years and any(self.model_dump().values()):
            raise ValueError("Set conversion.years, the span of the forecast.")
        if self.years and self.slack >= self.years:
            raise ValueError("conversion.slack must be less than conversion.years.")
        reached = set(map(value_key, self.to_stage))
        for stage in self.from_stage:
            if value_key(stage) in reached and not self.stage_column:
                raise ValueError(f"'{stage}' is in conversion.from_stage and in to_stage.")
        return self


def with_conversion_outcome(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Unvalidated settings, in which a conversion study has its survival outcome filled in."""
    conversion, outcome = given.get("conversion"), given.get("outcome") or {}
    if not isinstance(conversion, Mapping | Conversion) or not dict(conversion).get("years"):
        return given
    if not isinstance(outcome, Mapping | OutcomeSettings):
        return given
    conversion, outcome = dict(conversion), dict(outcome)
    outcome |= {"time": outcome.get("time") or CONVERSION_TIME}
    outcome |= {"event": conversion.get("to_stage") or ()}
    if conversion.get("death") or conversion.get("death_time"):
        outcome["competing"] = outcome.get("competing") or ("death",)
    # Earlier releases wrote these classes into a conversion study's file.
    is_stored = given.get("classes") in (CONVERSION_CLASSES, list(CONVERSION_CLASSES))
    return {**given, "outcome": outcome, **({"classes": ()} if is_stored else {})}
