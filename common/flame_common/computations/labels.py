"""Requests about the names in a site's table: its columns, classes and levels.

A feature's label leaves a site only once it is known to be shared:

1. `DealKey`: the sites get a key that the coordinator lacks.
2. `CountLabels`: they sum their patients under keyed hashes of their labels. Each site's count is
   capped, so a total can reach `min_patients` only with the help of another site.
3. `NameLabels`: the coordinator returns the cells that reach it. A site checks their proofs, and
   names the labels whose cells are all among them.

The coordinator sees the counts but cannot hash a guess. A site can hash one, but is sent only the
cells of shared labels.
"""

import math
from collections.abc import Mapping, Sequence

from pydantic import Field

from flame_common.data.columns import Kind
from flame_common.data.limits import MAX_FEATURES, MAX_LEVELS
from flame_common.data.schema import Schema
from flame_common.protocol.masking.circle import Binary, Identity
from flame_common.protocol.requests import PlainRequest, Request, SumRequest, require, require_shape
from flame_common.protocol.sums import FixedPoint, Summand
from flame_common.study import MAX_CLASSES, MAX_SITES, Settings

HASHES = 16  # rows of the table, and so cells of each label
MOST_FILLED = 0.25  # of the cells. A label's 16 are then all shared with a chance of 2e-10.
PRIME = 4_000_037  # the proofs' modulus: MAX_SITES of them add up within 31 bits
_NARROWEST, _WIDEST = 1 << 10, 1 << 22  # the widest table fills a message
_WHOLE = FixedPoint(32, 0)


class Describe(PlainRequest):
    """What does your table hold? Answered with a `Description`."""

    discloses = "column names and kinds"


class ColumnDescription(Settings):
    kind: Kind


class Description(Settings):
    id: str | None
    labels: tuple[str, ...] = Field(max_length=MAX_CLASSES)  # the classes that are common here
    columns: dict[str, ColumnDescription] = Field(max_length=MAX_FEATURES)
    ignored: tuple[str, ...]  # which of the study's `ignore` names the table has
    # Columns that are named like a patient's id, even if the study does not use them.
    named_like_ids: tuple[str, ...] = Field((), max_length=MAX_FEATURES)
    min_sites: int = Field(ge=1)
    min_patients: int = Field(ge=1)
    has_many_numbers: bool = False  # in the target, which is then continuous


class Notify(PlainRequest):
    """For your operator: how the sites' tables disagree. Answered with a `Receipt`."""

    discloses = "a receipt for a notice"

    unshared: tuple[str, ...]  # columns that half of the sites have, but not all
    coded_apart: dict[str, tuple[str, ...]]  # columns, each with its shared levels or its classes


class SealedKey(Binary):
    sealed: dict[str, bytes] = Field(max_length=MAX_SITES)  # for each site; empty but from a dealer

    @property
    def sites(self) -> list[str]:
        return sorted(self.sealed)


class DealKey(PlainRequest):
    """The first of `members` deals a key for counting labels. Answered with a `SealedKey`."""

    discloses = "a key for counting labels, sealed to each site"

    members: tuple[Identity, ...] = Field(min_length=1, max_length=MAX_SITES)


class CountLabels(SumRequest):
    """Patients by the keyed hashes of their labels, in a count-min sketch of `width` columns.

    The counts are exact, since noise would either let a local label out or lose a thin one. The
    coordinator cannot tell which label or column a cell stands for.
    """

    discloses = "capped counts of patients under keyed hashes of their labels"

    key: SealedKey
    columns: tuple[str, ...]
    with_target: bool
    min_patients: int = Field(ge=1)
    most_labels: int = Field(ge=1, le=MAX_LEVELS)  # that a site counts in a column
    width: int = Field(_NARROWEST, ge=_NARROWEST, le=_WIDEST)

    @property
    def enough(self) -> int:
        """The total at which a label is shared."""
        return self.min_patients if len(self.key.sealed) == 1 else max(self.min_patients, 2)

    @property
    def most_from_a_site(self) -> int:
        """No site has `enough` alone; nor, from 4 up, with one patient who strayed to another."""
        if len(self.key.sealed) == 1:
            return self.enough
        return max(self.enough - 2, math.ceil(self.enough / 2))

    def check(self, schema: Schema) -> None:
        require(not self.arrays)

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return self.columns

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = (HASHES * self.width,)
        # All of a row's labels could fall in one cell.
        most = self.most_from_a_site * (len(self.columns) + self.with_target)
        return {
            "counts": Summand(_WHOLE, shape, most, noise=0),
            "proofs": Summand(_WHOLE, shape, PRIME, noise=0),
            "sites": Summand(_WHOLE, (len(self.key.sealed),), 0, noise=0),  # who answered
        }


class NameLabels(Request):
    """Name your labels whose cells are all in `full`. Answered with `SharedLabels`.

    Its three rows are the cells of `counted` that reach `enough`, their counts and their proofs.
    """

    discloses = "labels that enough patients and sites share"

    counted: CountLabels
    sites: tuple[str, ...]  # that were in the sum
    # Unset: name those that are common at your site. Set: name any that are not yet in here.
    known: dict[str, tuple[str, ...]] | None = None

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["full"], "i", 3, None)
        cells = self.arrays["full"][0]
        require(((cells >= 0) & (cells < HASHES * self.counted.width)).all())

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return self.counted.columns


class ColumnLabels(Settings):
    shared: tuple[str, ...] = Field((), max_length=MAX_LEVELS)
    kept: int = Field(0, ge=0, le=MAX_LEVELS)  # how many labels are common here, and stay here
    is_unmatched: bool = False  # most rows here have labels that are not shared, so none is named
    is_empty: bool = False


class SharedLabels(Settings):
    columns: dict[str, ColumnLabels]
    has_thin: bool  # some shared label has too few patients here to be named at first
