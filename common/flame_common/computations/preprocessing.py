"""The counts and moments that decide which inputs a study has, and how they are scaled.

Under a schema that `is_by_patient`, a patient's rows together count as `rows_a_patient` rows,
however many they are, in all but the exact counts and those by class.
"""

from collections.abc import Mapping

import numpy as np

from flame_common.data.schema import Category, Feature, Schema
from flame_common.data.splits import Part
from flame_common.protocol.requests import (
    FeatureSum,
    PlainRequest,
    SumRequest,
    require,
    require_shape,
)
from flame_common.protocol.sums import GRADIENT, Summand, cells, exact, pooled

ROW_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)
# Numbers are first counted between these edges: zero, and the powers of ten on both sides of it.
EXPONENTS = np.arange(-20, 20)
_POWERS = np.array([float(f"1e{exponent}") for exponent in EXPONENTS])
DECADES = np.concatenate([-_POWERS[::-1], [0], _POWERS])
CLASS_BINS = 24
# Twice the true bound. These counts give each class's sums, and after a small site has dropped out,
# their difference from a gradient would otherwise show a trace of its only case.
BY_CLASS_BOUND = 2


class CountParts(PlainRequest, SumRequest):
    """Rows and patients by part and class."""

    discloses = "counts of rows and patients by class"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(Part), len(schema.classes)
        return {"rows": exact(shape), "patients": exact(shape)}


class Census(CountParts):
    """Also the rows with no class, and patients by how many rows they have."""

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            **super().summands(schema),
            "unlabelled": exact(),
            "unknown_labels": exact(),
            "with_more_rows": cells((len(ROW_COUNTS),), by_patient=True),
        }


class CountValues(FeatureSum):
    """Training rows with a gap, with each level or another, and with a number in each decade."""

    discloses = "noisy counts of gaps, levels and magnitudes"

    def check(self, schema: Schema) -> None:
        require(not self.arrays)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        levels = sum(len(f.levels) + 1 for f in schema.features if isinstance(f, Category))
        return {
            "rows": exact(),
            "patients": exact(),
            "gaps": cells((len(schema.features),)),
            "sites": pooled((len(schema.features),), by_patient=True),  # that have a value
            "levels": cells((levels,)),
            "sites_with_others": pooled((len(schema.features),), by_patient=True),
            "fractions": cells((len(schema.numbers),)),  # values that are not whole numbers
            "decades": cells((len(schema.numbers), len(DECADES) - 1)),
        }


class CountDigits(FeatureSum):
    """For each of `numbers`, the training values at the first of its `edges`, and between them."""

    discloses = "noisy counts that locate medians and limits"

    def check(self, schema: Schema) -> None:
        numbers, edges = self.arrays["numbers"], self.arrays["edges"]
        require_shape(numbers, "i", None)
        require_shape(edges, "f", len(numbers), 11)
        require(((numbers >= 0) & (numbers < len(schema.numbers))).all())
        require((np.diff(edges) >= 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"counts": cells(self.arrays["edges"].shape)}


def n_groups(feature: Feature) -> int:
    """A number's bins, or a category's levels and the rest; and then the gaps."""
    return (len(feature.levels) + 1 if isinstance(feature, Category) else CLASS_BINS) + 1


class Moments(FeatureSum):
    """Each number's distance from its median, in units of its range, and the square of that.

    Each class's rows are also counted in each feature's groups, to find one that gives it away.
    `unlike` counts the sites whose share of missing values is far from the federation's `gaps`,
    and `varying` those with a value that is not the median. `elsewhere` counts the values that are
    neither of the outer ones that enough patients reach.
    """

    discloses = "noisy means, variances and histograms by class"

    def check(self, schema: Schema) -> None:
        require_shape(self.arrays["gaps"], "f", len(schema.features))
        require(all(number.limits for number in schema.numbers))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape, groups = (len(schema.numbers),), sum(map(n_groups, schema.features))
        return {
            "distances": pooled(shape),
            "squares": pooled(shape),
            "elsewhere": cells(shape),
            "by_class": cells((groups, len(schema.classes)), BY_CLASS_BOUND),
            "unlike": pooled((len(schema.features),), by_patient=True),
            "varying": pooled(shape, by_patient=True),
        }


class CountDifferences(FeatureSum):
    """For each pair of two-valued inputs, the training rows in which they differ, and agree.

    A site counts only up to `most`, so that the answer tells of near twins and of little else.
    """

    discloses = "noisy counts that find nearly equal flags"

    most: int

    def check(self, schema: Schema) -> None:
        pairs = self.arrays["pairs"]
        require_shape(pairs, "i", None, 2)
        require(((pairs >= 0) & (pairs < len(schema.input_names))).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        counts = cells((len(self.arrays["pairs"]),), encoding=GRADIENT)
        return {"differences": counts, "agreements": counts}
