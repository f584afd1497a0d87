"""What sites are asked for the unpenalised regression. Every sum is over one row of each patient.

A term is a position among `term_bounds`: an input, with a two-valued number read as 0 or 1; then,
for each feature, that the patient has none of its inputs' levels; and last the constant 1.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from flame_common.computations.linear import LinearLoss
from flame_common.data.schema import Feature, Number, Schema
from flame_common.numerics.likelihoods import LARGEST_RESIDUAL
from flame_common.numerics.newton import Floats
from flame_common.protocol.requests import FeatureSum, Request, require, require_shape
from flame_common.protocol.sums import Summand, cells, pooled
from flame_common.study.outcome import OutcomeKind

Family = Literal["logistic", "cox", "least squares"]

FAMILIES: dict[OutcomeKind, Family] = {
    "classes": "logistic",
    "survival": "cox",
    "continuous": "least squares",
}
INTERCEPT = -1
MOST_TERMS = 100
MOST_INFORMATION = 0.25  # a patient's share of the information on one coefficient
MOST_DRIFT = 1.0  # in standard errors
# Through a site's own intercept or risk sets, a patient also moves the other patients' terms. That
# has no useful bound that can be proved, so this much is declared beside the patient's own term.
_KNOCK_ON = 1.5


def is_flag(feature: Feature) -> bool:
    """Whether its terms lie between 0 and 1."""
    return not isinstance(feature, Number) or bool(feature.limits and feature.is_two_valued)


def term_bounds(schema: Schema) -> Floats:
    flags = np.array([is_flag(feature) for feature in schema.features])[schema.input_features]
    return np.append(np.where(flags, 1, schema.input_bounds), np.ones(len(schema.features) + 1))


class _OverPatients(FeatureSum):
    message_type = "train"

    terms: tuple[int, ...]
    with_test: bool = False

    @property
    def about(self) -> type[Request]:
        """So that it is over the linear member's sites, and no difference is one site's part."""
        return LinearLoss

    def bounds(self, schema: Schema) -> Floats:
        return term_bounds(schema)[list(self.terms)]

    def check(self, schema: Schema) -> None:
        known = range(INTERCEPT, len(term_bounds(schema)) - 1)
        require(len(set(self.terms)) == len(self.terms) and all(at in known for at in self.terms))


class RegressionCounts(_OverPatients):
    """By class: the patients, those with each term, the test patients, and those with more rows."""

    discloses = "noisy counts of patients by class and level"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        classes, bounds = len(schema.classes), self.bounds(schema)
        counts = dict.fromkeys(
            ("patients", "tested", "repeated"), pooled((classes,), by_patient=True)
        )
        return counts | {"having": pooled((classes, len(bounds)), bounds, by_patient=True)}


class RegressionSum(_OverPatients):
    """At the array `coefficients`. Without that array, every patient has the weight 1."""

    family: Family = "logistic"
    classes: tuple[int, ...]  # whose patients are in the regression
    event: int | None = None  # the class that is the event
    by_site: bool = False  # each site has its own intercept, or baseline hazard
    scale: float = Field(1, gt=0)  # the unit of a continuous outcome, in its standard deviations

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(self.family == FAMILIES[schema.outcome.kind])
        require(self.event in (None, *self.classes) and (self.by_site or self.family != "cox"))
        require(set(self.classes) <= set(range(len(schema.classes))))
        require(0 < len(self.terms) <= MOST_TERMS + 1)
        if "coefficients" in self.arrays:
            require_shape(self.arrays["coefficients"], "f", len(self.terms))
        require(all(np.isfinite(array).all() for array in self.arrays.values()))

    def score_limits(self, schema: Schema) -> Floats:
        """A patient's scores are held within these, which in a logistic regression none passes."""
        bounds = self.bounds(schema)
        if self.by_site and self.family == "logistic":  # a number less the site's mean
            return np.where(bounds == 1, 1, 2 * bounds)
        return bounds if self.family == "logistic" else bounds * LARGEST_RESIDUAL

    @property
    def _allowance(self) -> float:
        return _KNOCK_ON if self.by_site else 1


class RegressionScore(RegressionSum):
    discloses = "a noisy gradient of a regression"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        # A logistic score moves by just the patient's residual times their distance from a mean.
        bounds = self.score_limits(schema) * (1 if self.family == "logistic" else self._allowance)
        return {"score": pooled(bounds.shape, bounds, by_patient=True)}


class _InBasis(RegressionSum):
    """About combinations of the terms, which are the columns of the array `basis`."""

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require_shape(self.arrays["basis"], "f", len(self.terms), len(self.terms))


class RegressionCurvature(_InBasis):
    """The information matrix's upper triangle, with each patient's row shortened to a length of 1.

    Whatever the basis, the whole matrix then says as much about a patient as one histogram's cell.
    """

    discloses = "the noisy curvature of a regression"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        rows, columns = np.triu_indices(len(self.terms))
        bounds = np.where(rows == columns, 1, 0.5**0.5) * self._allowance
        return {"curvature": cells(bounds.shape, bounds, by_patient=True)}


class RegressionInformation(_InBasis):
    """The information along each column of the basis alone, which is scaled to have about 1.

    Numbers are read up to wider limits. "beyond" is what that adds to the number's own score. It
    leaves out the other terms' scores, which would be the row of a patient with an extreme value.
    """

    discloses = "noisy sums for a regression's standard errors"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        each, allowance = (len(self.terms),), self._allowance
        summands = {"information": pooled(each, MOST_INFORMATION * allowance, by_patient=True)}
        if "coefficients" not in self.arrays:
            return summands
        # Through the risk sets, one extreme value changes what the other extreme ones add.
        bounds = self.bounds(schema) * allowance * (2 if self.family == "cox" else 1)
        summands["beyond"] = pooled(each, bounds, by_patient=True)
        if self.family == "cox":
            summands["drift"] = pooled(each, MOST_DRIFT * allowance, by_patient=True)
        if self.family == "least squares":
            summands["dispersion"] = pooled((), LARGEST_RESIDUAL**2 * allowance, by_patient=True)
            summands["held"] = cells((), allowance, by_patient=True)
        return summands
