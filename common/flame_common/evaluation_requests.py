"""Requests about a finished model, on the sites' test rows."""

import math
from collections.abc import Callable, Mapping
from typing import Self

from pydantic import Field, model_validator

from flame_common.model import Member
from flame_common.requests import ModelRequest, SumRequest
from flame_common.schema import Schema
from flame_common.scores import SCORE_BINS
from flame_common.splits import Part
from flame_common.study import Settings
from flame_common.sums import Summand, exact


class Grouping(Settings):
    """Subgroups of one column: its `levels`, or else the bands that start at each of `cuts`."""

    column: str | None  # None: the site withholds every group
    levels: tuple[str, ...] = ()
    cuts: tuple[float, ...] = ()

    @property
    def n_groups(self) -> int:
        return len(self.levels) or len(self.cuts) + 1


class Score(ModelRequest, SumRequest):
    """Test results of each of `members`, then of the fused model."""

    discloses = "test counts"
    message_type = "evaluate"
    held_out_may_answer = True
    part = Part.TEST

    members: tuple[Member, ...]
    n_bins: int = Field(SCORE_BINS, ge=2, le=SCORE_BINS)
    paired: bool = False  # also count where each member and the fused model differ
    groupings: tuple[Grouping, ...] = ()
    min_group: int = 0

    @model_validator(mode="after")
    def _check_sensitivity(self) -> Self:
        if self.noise and (self.paired or self.groupings):
            raise ValueError("The noise does not cover paired counts or subgroups.")
        return self

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes, n_models = len(schema.classes), len(self.members) + 1
        summands = {
            "confusion": exact((n_models, n_classes, n_classes)),
            "histograms": exact((n_models, n_classes, 2, self.n_bins)),
        }
        if self.paired:
            # Rows that only the fused model gets right [0], and that only the member does [1].
            summands["discordant"] = exact((len(self.members), 2))
        if self.groupings:
            n_groups = sum(grouping.n_groups for grouping in self.groupings)
            summands["subgroups"] = exact((n_groups, n_classes, n_classes))
        return summands

    def sensitivity(self, schema: Schema) -> float:
        return math.sqrt((len(self.members) + 1) * (1 + len(schema.classes)))

    def withholding(self, is_forbidden: Callable[[str], bool]) -> Self:
        """A forbidden column gives zeros, since a refusal this late would lose the whole study."""
        groupings = tuple(
            g.model_copy(update={"column": None}) if is_forbidden(g.column or "") else g
            for g in self.groupings
        )
        return self.model_copy(update={"groupings": groupings})
