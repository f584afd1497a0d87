"""Settings of what a study predicts: classes, the time to an event, or a number."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from flame_common.study.base import Settings, Texts
from flame_common.tables import value_key

OutcomeKind = Literal["classes", "survival", "continuous"]
MAX_HORIZONS = 20
USUAL_EVENTS = ("1", "yes", "true")


class OutcomeSettings(Settings):
    kind: OutcomeKind | None = None
    """Unset: `survival` with a time, `continuous` for many different numbers, else `classes`."""
    time: str | None = None
    """The column with the time to the event, or to the end of follow-up. `--time` sets it."""
    event: Texts = ()
    """The target's values that are the event. Unset: 1, yes or true."""
    competing: Texts = ()
    """The target's values that are a competing event, such as death from another cause."""
    horizons: tuple[Annotated[float, Field(gt=0)], ...] = Field((), max_length=MAX_HORIZONS)
    """The times to forecast for, in that column's unit. Unset: three round times in follow-up."""

    @property
    def stated_kind(self) -> OutcomeKind | None:
        return "survival" if self.time else self.kind

    @field_validator("horizons", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [given]

    @field_validator("horizons")
    @classmethod
    def _in_order(cls, horizons: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(horizons)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.time and self.kind not in (None, "survival"):
            raise ValueError(f"outcome.kind={self.kind} has no time. Drop it, or drop --time.")
        if not self.time and (
            self.kind == "survival" or self.event or self.competing or self.horizons
        ):
            raise ValueError("A survival study needs the column of times. Name it with --time.")
        events = set(map(value_key, self.event or USUAL_EVENTS))
        if both := [value for value in self.competing if value_key(value) in events]:
            raise ValueError(
                f"'{both[0]}' cannot be both the event and a competing one. "
                "List each value under just one of outcome.event and outcome.competing."
            )
        return self
