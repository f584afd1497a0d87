"""Requests about the names in a site's table: its columns, classes and levels."""

from pydantic import Field

from flame_common.columns import Kind
from flame_common.limits import MAX_FEATURES, MAX_LEVELS
from flame_common.requests import PlainRequest
from flame_common.study import MAX_CLASSES, Settings


class Describe(PlainRequest):
    """What does your table hold? Answered with a `Description`."""

    discloses = "column names and kinds"


class ColumnDescription(Settings):
    kind: Kind
    levels: tuple[str, ...] = Field((), max_length=MAX_LEVELS)  # that enough patients share


class Description(Settings):
    id: str | None
    labels: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    columns: dict[str, ColumnDescription] = Field(max_length=MAX_FEATURES)
    ignored: tuple[str, ...]  # which of the study's `ignore` names the table has
    min_sites: int = Field(ge=1)
    min_patients: int = Field(ge=1)


class Notify(PlainRequest):
    """For your operator: how the sites' tables disagree. Answered with a `Receipt`."""

    discloses = "a receipt for a notice"

    unshared: tuple[str, ...]  # columns that are left out although half of the sites have them
    coded_apart: dict[str, tuple[str, ...]]  # columns, each with all sites' levels or labels
