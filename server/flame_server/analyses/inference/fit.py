"""Maximum likelihood from noisy sums, and how far each coefficient is known.

The steps are the same for every family. The whole information matrix has too much noise to be
inverted for standard errors, so it only shows in which direction to measure each one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr

from flame_common.computations.inference import (
    INTERCEPT,
    RegressionCurvature,
    RegressionInformation,
    RegressionScore,
    RegressionSum,
)
from flame_common.members.base import Task
from flame_common.numerics.newton import Descent, Floats, Noise
from flame_common.protocol.sums import Totals
from flame_server.analyses.inference.curvature import Curvature, Gauge
from flame_server.analyses.inference.design import Design
from flame_server.analyses.odds_ratios import PROPORTIONAL_HAZARDS

# Standard deviations of normal priors. The faint one moves no coefficient that the data determine,
# and lets the others converge when one runs off. The other is for a term that separates.
_FAINT_PRIOR, SEPARATED_PRIOR = 20.0, 2.0
FEWEST_APART = 5  # patients who tell a term apart from the earlier ones
_ROUGH_TOLERANCE, _TOLERANCE = 0.05, 1e-4  # for the Newton decrement
_LONGEST_STEP, _MOST_STEPS = 2.0, 25
_LITTLE_NOISE, _MOST_AVERAGED = 0.05, 12  # in standard errors; and steps to bring it there
_LITTLE_DOUBT = 0.2  # of such a count, as a share
_STEADY_SURPLUS, _MOST_SURPLUS = 0.03, 0.6  # its standard deviation, and its mean
# A fit separates if it leaves so little of the information at the start, worth so few events.
_LEAST_SHARE, _FEWEST_IN_DOUBT = 0.25, 10
_WIDENING, _MOST_WIDENINGS = 3, 8
_SIGNIFICANT = 4  # standard deviations of noise
_TOO_NOISY = "The noise that protects patients is too much for so many parameters."


class NoFitError(Exception):
    """Its text says why, for the report."""


@dataclass(frozen=True)
class Estimate:
    coefficient: float
    error: float  # the standard error, with the noise in the score
    degrees: float  # of freedom, that the noise in the information leaves, as Satterthwaite's
    checks: dict[str, float] = field(default_factory=dict)


class Regression:
    """`fields` are those of a `RegressionSum`, apart from its terms."""

    def __init__(self, task: Task, design: Design, **fields: Any) -> None:
        self._task, self._design = task, design
        self._request = RegressionScore(terms=(), **fields)
        self._is_normal = self._request.family == "least squares"
        self._dispersion = 1.0  # of a score, against its information
        self._intercept = [] if self._request.by_site else [INTERCEPT]
        self._use([*self._intercept, *(term.position for term in design.terms)])

    def fit(self) -> dict[int, Estimate]:
        """By each term's position. One that earlier terms determine is left out."""
        products = self._without_determined()
        design, terms = self._design, self._request.terms
        separated = np.isin(terms, design.separated)
        prior = np.where(separated, SEPARATED_PRIOR, _FAINT_PRIOR) ** -2
        start, guess = np.zeros(len(terms)), products
        if self._is_normal:
            prior = np.full(len(terms), 1e-9)  # the coefficients can be any size
        elif self._request.family == "cox":
            guess = products * design.share_of_events
        else:
            guess = products * design.share_of_events * (1 - design.share_of_events)
            start[: len(self._intercept)] = -np.log(1 / design.share_of_events - 1)

        rough, _ = self._descend(start, guess + np.diag(prior), prior, is_final=False)
        if self._is_normal:
            rough = self._in_residual_units(rough)
        for curvature in self._curvatures(guess, prior, coefficients=rough):
            if curvature.is_clear and curvature.surplus().std(axis=0).max() < _STEADY_SURPLUS:
                break
        kept = np.linalg.solve(guess, curvature.positive - np.diag(prior)).diagonal().mean()
        if kept < min(_LEAST_SHARE, _FEWEST_IN_DOUBT / design.events):
            raise NoFitError("The inputs separate the outcomes, or all but do.")
        best, averaged = self._descend(rough, curvature.positive, prior, is_final=True)
        estimates = self._estimates(best, averaged, curvature, prior)
        return {at: each for at, each in zip(terms, estimates, strict=True) if at != INTERCEPT}

    def _without_determined(self) -> Floats:
        """Leave out each term that the earlier ones determine for all but a few patients, and
        return the others' sums of products. The outcome has no say in this."""
        terms, guess = np.array(self._request.terms), self._design.products(bool(self._intercept))
        # No direction is magnified until one patient would fill it.
        floor = np.full(len(terms), max(FEWEST_APART, 1 / self._gauge.leverage))
        for products in self._curvatures(guess, floor):
            residuals, surplus = products.residuals(FEWEST_APART - 0.5)
            sizes = products.least_along(residuals).clip(2 * FEWEST_APART)
            if (surplus < _LITTLE_DOUBT * sizes).all():
                break
        totals = self._ask(RegressionInformation, basis=residuals.T / np.sqrt(sizes))
        kept = np.flatnonzero(totals["information"] * sizes - surplus > FEWEST_APART - 0.5)
        if len(kept) <= len(self._intercept):
            raise NoFitError("No input varies among enough patients.")
        self._use(terms[kept].tolist())
        return np.asarray(products.positive[np.ix_(kept, kept)])

    def _descend(
        self, start: Floats, hessian: Floats, prior: Floats, *, is_final: bool
    ) -> tuple[Floats, int]:
        """The optimum, and how many steps it is the mean of."""
        inverse, noise = np.linalg.inv(hessian), self._noise(RegressionScore, "score")
        noisiest = (np.square(inverse * noise).sum(axis=1) / inverse.diagonal()).max()
        little = _LITTLE_NOISE**2 * self._dispersion
        wanted = min(noisiest / little, _MOST_AVERAGED) if is_final else 0
        tolerance = self._dispersion * (_TOLERANCE if is_final else _ROUGH_TOLERANCE)
        longest = np.inf if self._is_normal else _LONGEST_STEP
        descent = Descent(start, inverse.__matmul__, Noise(0, noise), tolerance, longest)
        for _ in range(_MOST_STEPS):
            score = self._ask(RegressionScore, coefficients=descent.trial)["score"]
            descent.advance(np.nan, prior * descent.trial - score)
            if descent.is_done and descent.averaged >= wanted:
                break
        if is_final and not descent.averaged:
            raise NoFitError("The regression did not converge.")
        return descent.weights, descent.averaged

    def _in_residual_units(self, coefficients: Floats) -> Floats:
        """Rescale the outcome, so that the limit on a residual and the noise follow the fit.

        A skewed outcome gets a wider unit, until only a few patients' residuals pass the limit.
        """

        def totals_in(scale: float) -> Totals:
            self._request = self._request.model_copy(update={"scale": scale})
            basis = np.zeros((len(coefficients),) * 2)
            return self._ask(RegressionInformation, coefficients=coefficients / scale, basis=basis)

        scale = self._deviation(totals_in(1))
        few = self._task.setup.scope.min_patients - 0.5
        for _ in range(_MOST_WIDENINGS):
            if (totals := totals_in(scale))["held"] < few:
                break
            scale *= _WIDENING
        self._dispersion = self._deviation(totals) ** 2
        return coefficients / self._request.scale

    def _deviation(self, totals: Totals) -> float:
        noise = float(self._noise(RegressionInformation, "dispersion"))
        return float(
            np.sqrt(max(float(totals["dispersion"]), noise, 1e-6) / self._residual_degrees)
        )

    @property
    def _residual_degrees(self) -> float:
        intercepts = self._task.sites if self._request.by_site else 0
        return max(self._design.patients - len(self._request.terms) - intercepts, 1)

    def _estimates(
        self, best: Floats, averaged: int, curvature: Curvature, prior: Floats
    ) -> list[Estimate]:
        surplus, inverse = curvature.surplus(), np.linalg.inv(curvature.positive)
        if surplus.mean(axis=0).max() > _MOST_SURPLUS:
            raise NoFitError(_TOO_NOISY)
        basis = inverse / np.sqrt(inverse.diagonal())
        totals = self._ask(RegressionInformation, coefficients=best, basis=basis)
        information = totals["information"].clip(0) + prior @ basis**2
        variances = inverse.diagonal() * (1 + surplus.mean(axis=0)) / information
        noise = self._noise(RegressionInformation, "information")
        doubt = (noise / information) ** 2 + surplus.var(axis=0) + 1e-12
        inverse = inverse / np.sqrt(np.outer(information, information))

        # One more step, for the numbers that some patients have beyond the model's limits.
        noise = self._noise(RegressionInformation, "beyond")
        is_beyond = np.abs(totals["beyond"]) > _SIGNIFICANT * noise
        best = best + inverse @ (totals["beyond"] * is_beyond)
        in_score = self._noise(RegressionScore, "score") ** 2 / averaged + noise**2 * is_beyond
        if self._is_normal:
            variances *= self._deviation(totals) ** 2
            doubt += 2 / self._residual_degrees
        errors = np.sqrt(variances + inverse**2 @ in_score)

        scale = self._request.scale
        estimates = list(map(Estimate, best * scale, errors * scale, 2 / doubt))
        if "drift" in totals:
            spread = np.sqrt(information + self._noise(RegressionInformation, "drift") ** 2)
            for each, p_value in zip(
                estimates, 2 * ndtr(-abs(totals["drift"]) / spread), strict=True
            ):
                each.checks[PROPORTIONAL_HAZARDS] = float(p_value)
        return estimates

    def _use(self, terms: Sequence[int]) -> None:
        self._request = self._request.model_copy(update={"terms": tuple(terms)})
        noise = float(self._noise(RegressionCurvature, "curvature")[0])
        self._gauge = Gauge(len(terms), self._design.patients, noise)
        if self._gauge.is_swamped:
            raise NoFitError(_TOO_NOISY)

    def _curvatures(self, guess: Floats, known: Floats, **arrays: Floats) -> Iterator[Curvature]:
        def ask(basis: Floats) -> Floats:
            return self._ask(RegressionCurvature, basis=basis, **arrays)["curvature"]

        return self._gauge.measurements(ask, guess, known)

    def _noise(self, kind: type[RegressionSum], name: str) -> Floats:
        request = self._as(kind, coefficients=np.zeros(len(self._request.terms)))
        return np.asarray(self._task.setup.noise(request.summands(self._task.schema)[name]))

    def _ask(self, kind: type[RegressionSum], **arrays: Floats) -> Totals:
        return self._task.ask(self._as(kind, **arrays))

    def _as(self, kind: type[RegressionSum], **arrays: Floats) -> RegressionSum:
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return kind(**self._request.model_dump(), arrays=arrays)
