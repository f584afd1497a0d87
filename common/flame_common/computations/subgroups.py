"""Requests about the subgroups of the test rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from pydantic import Field

from flame_common.data.schema import Schema
from flame_common.protocol.requests import ModelRequest, SumRequest, require
from flame_common.protocol.sums import Summand, cells, pooled
from flame_common.study import Settings


class Grouping(Settings):
    """Subgroups of one column: its `levels`, or else the bands that start at each of `cuts`."""

    column: str | None  # None: no patient of the site is in any group
    levels: tuple[str, ...] = ()
    cuts: tuple[float, ...] = ()

    @property
    def n_groups(self) -> int:
        return len(self.levels) or len(self.cuts) + 1


class _ByGroup(SumRequest):
    message_type = "evaluate"
    held_out_may_answer = True

    groupings: tuple[Grouping, ...] = Field(min_length=1)

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return [grouping.column for grouping in self.groupings if grouping.column]

    def withholding(self, is_forbidden: Callable[[str], bool]) -> Self:
        """A forbidden column is taken as empty, since a refusal this late would lose the study."""
        groupings = tuple(
            g.model_copy(update={"column": None}) if is_forbidden(g.column or "") else g
            for g in self.groupings
        )
        return self.model_copy(update={"groupings": groupings})


class GroupSizes(_ByGroup):
    """For each grouping's groups, and then for those in none: the test patients and their sites."""

    discloses = "sizes of test subgroups"

    def check(self, schema: Schema) -> None:
        require(not self.arrays)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = (sum(grouping.n_groups + 1 for grouping in self.groupings),)
        # Under a cell's noise, two sites could not be told from three, nor none from one.
        return {"patients": cells(shape, by_patient=True), "sites": pooled(shape, by_patient=True)}


class GroupConfusions(_ByGroup, ModelRequest):
    """The fused model's confusion matrix in each group of `shown`."""

    discloses = "test counts by subgroup"

    shown: tuple[tuple[int, int], ...]  # positions of a grouping, and of one of its groups

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(all(0 <= group < self.groupings[at].n_groups for at, group in self.shown))

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return [*schema.feature_names, *super().columns_read(schema)]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes = len(schema.classes)
        return {"confusions": cells((len(self.shown), n_classes, n_classes))}
