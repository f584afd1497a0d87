"""The sums behind Table 1, each over one row of every patient."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flame_common.data.schema import Number, Schema
from flame_common.data.splits import Part
from flame_common.data.table1 import amounts, cells_of, described
from flame_common.protocol.requests import FeatureSum, Request, require, require_shape
from flame_common.protocol.sums import Summand, cells, exact, pooled

MAX_GROUPS = 12
DIGITS = 10
_DISCLOSES = "counts, noisy means and noisy quartiles by outcome, for Table 1"
COUNT_BOUND = 2  # twice the true one, as in `Moments`, which counts some of the same cells
# The noise is multiplied by this where the difference from another sum could rest on a few
# patients. Such a difference then explains under a tenth of the variance of one patient's values.
CAUTION = 2.5
Caution = Annotated[float, Field(ge=1, le=CAUTION)]


def n_strata(schema: Schema) -> int:
    return max(len(schema.classes), 1)


def centre_of(number: Number) -> tuple[float, float]:
    """Its mean, and the furthest from that at which a value is read."""
    assert number.limits
    low, high = number.limits
    return number.mean, max(number.mean - low, high - number.mean)


class _ForTable1(FeatureSum):
    same_sites = "Characteristics"

    @property
    def about(self) -> type[Request]:
        """So that all are over the same sites, and the noise that was planned still fits."""
        return Characteristics

    def check(self, schema: Schema) -> None:
        require(not self.arrays)


class CountStrata(_ForTable1):
    """Each stratum's patients by the sums that they have been in, and its sites.

    `patients` has a row for each part, and then one for those outside the study's scope.
    `repeated` are those of whom several rows are learnt from.
    """

    discloses = _DISCLOSES

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        light = pooled((n_strata(schema),), by_patient=True)
        patients = exact((len(Part) + 1, n_strata(schema)))
        return {"patients": patients, "repeated": light, "sites": light}


class _ByGroup(_ForTable1):
    groups: tuple[Annotated[int, Field(ge=0, lt=MAX_GROUPS)], ...]  # that of each stratum

    @property
    def n_groups(self) -> int:
        return max(self.groups) + 1


class Characteristics(_ByGroup):
    """By group: the patients in each of `cells_of`, and each amount's first two moments.

    Distances are from `centre_of`, in units of its reach. `fractions` are not whole numbers.
    """

    discloses = _DISCLOSES

    cautions: tuple[Caution, ...]  # of each group

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(len(self.groups) == n_strata(schema) and len(self.cautions) == self.n_groups)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_cells = sum(len(cells_of(feature)) for feature in described(schema))
        shape, caution = (len(amounts(schema)), self.n_groups), np.array(self.cautions)
        return {
            "counts": cells((n_cells, self.n_groups), COUNT_BOUND * caution, by_patient=True),
            "distances": cells(shape, caution, by_patient=True),
            "squares": pooled(shape, caution**2, by_patient=True),
            "fractions": cells(shape[:1], by_patient=True),
        }


class CountRanges(_ByGroup):
    """For each of `ranges`, the patients in each of its tenths.

    A range is the position of an amount, that of a group or -1 for all, and then a whole number
    and an exponent: its edges are that number and the next ten, times that power of ten.
    """

    discloses = _DISCLOSES

    caution: Caution

    def check(self, schema: Schema) -> None:
        require_shape(ranges := self.arrays["ranges"], "i", None, 4)
        require(len(self.groups) == n_strata(schema))
        require(((ranges[:, 0] >= 0) & (ranges[:, 0] < len(amounts(schema)))).all())
        require(((ranges[:, 1] >= -1) & (ranges[:, 1] < self.n_groups)).all())
        require((np.abs(ranges[:, 3]) < 100).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.arrays["ranges"]), DIGITS
        return {"counts": cells(shape, self.caution**2, by_patient=True)}


def decimal(wholes: NDArray[np.int64], exponents: NDArray[np.int64]) -> NDArray[np.float64]:
    """Dividing by an exact power of ten gives the very float that the decimal is read as."""
    powers = 10.0 ** np.abs(exponents)
    return np.where(exponents < 0, wholes / powers, wholes * powers)
