"""Settings of studies whose tables hold a row for each visit."""

from typing import Literal, Self

from pydantic import Field, model_validator

from flame_common.study.base import Settings, Texts
from flame_common.tables import value_key

MAX_VISITS = 50
CONVERSION_CLASSES = ("stable", "converted")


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
    slack: float = Field(0, ge=0)
    """A visit this many years before or after the end of the forecast counts as at its end."""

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
