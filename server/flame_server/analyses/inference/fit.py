"""Maximum likelihood for two classes from noisy sums, and how far each coefficient is known.

The whole Hessian is asked for once, since each further one would wear down the noise that hides a
patient's row in it. For the same reason it is not measured by differences of gradients.
"""

from dataclasses import dataclass, replace

import numpy as np

from flame_common.computations.inference import PatientLoss
from flame_common.computations.linear import HessianForm
from flame_common.data.schema import Category, Schema
from flame_common.members.base import Task
from flame_common.numerics.newton import Descent, Floats, Noise, Point
from flame_common.protocol.sums import Totals
from flame_server.analyses.inference.curvature import Curvature
from flame_server.analyses.inference.design import Design

# A normal prior this wide, on a log odds ratio, moves no coefficient that the data determine. It
# keeps a separated one finite, so that the others can converge.
_PRIOR_DEVIATION = 10.0
# A flag separates if its log odds ratio has run this far, and its patients' variances add to less.
_SEPARATED_LOG, _SEPARATED_INFORMATION = 3.0, 0.8
_ROUGH_TOLERANCE, _TOLERANCE = 0.02, 1e-4  # for the Newton decrement, in nats
_SETTLED = 0.05  # beyond the noise; no coefficient is then a quarter of a standard error away
_MOST_SUMS = 9  # in each of the two stages
_LEAST_NOISE = 1e-6
_FORMS: tuple[HessianForm, ...] = ("full", "diagonal")


@dataclass(frozen=True)
class Estimate:
    coefficient: float
    error: float  # the standard error, with the noise in the gradient
    degrees: float  # of freedom, that the noise in the Hessian leaves, as Satterthwaite's


@dataclass(frozen=True)
class Fit:
    """A term that has no estimate and is not separated was left out of the regression."""

    estimates: dict[int, Estimate]  # by the term's position
    separated: list[int]
    loss: float
    has_converged: bool


class Regression:
    """Making one costs the first sum, which counts the patients."""

    def __init__(self, task: Task, design: Design, *, refit: bool, with_test: bool) -> None:
        self._task, self._design, self._refit, self._with_test = task, design, refit, with_test
        # A category's inputs are redundant. Least squares over them averages some noise away.
        self._to_weights = np.linalg.pinv(design.coding).T.astype(np.float64)
        self._prior = np.append(np.full(len(design.terms), _PRIOR_DEVIATION**-2), 0)
        counts = task.class_counts()
        self._start = np.append(np.zeros(len(design.terms)), np.log(counts[1] / counts[0]))
        # How the noise in each input's gradient, a mean over two classes, reaches each term's.
        self._slope_noise = self._to_weights.T * self._noise("gradient")[:, 0, 0] / np.sqrt(2)
        self._first = self._ask(self._start)
        self.patients: list[int] = np.rint(self._first["patients"]).astype(int).tolist()

    def fit(self) -> Fit:
        """Come near the optimum, measure the curvature there, and finish with the terms that it
        resolves. Separated terms stay where they are, as their patients no longer matter."""
        schema, every = self._task.schema, list(range(len(self._start)))
        products = self._to_weights.T @ _mean_products(schema) @ self._to_weights
        guess = products * np.prod(self.patients) / sum(self.patients) + np.diag(self._prior)
        rough, _ = self._descend(self._start, every, guess, _ROUGH_TOLERANCE, self._first)

        sent = {str(form): self._ask(rough, form)["hessian"] for form in _FORMS}
        noise = {str(form): self._noise("hessian", form) + _LEAST_NOISE for form in _FORMS}
        curvature = Curvature.of(schema, self._to_weights, sent, noise)
        separated = self._separated(rough, curvature.hessian)
        curvature = replace(curvature, hessian=curvature.hessian + np.diag(self._prior))
        kept = curvature.resolved([at for at in every if at not in separated])
        curvature = curvature.among(kept)

        start = np.where(np.isin(every, [*kept, *separated]), rough, 0)
        best, last = self._descend(start, kept, curvature.hessian, _TOLERANCE, self._ask(start))
        inverse, slope_noise = np.linalg.inv(curvature.hessian), self._slope_noise[kept]
        errors = np.sqrt(inverse.diagonal() + np.square(inverse @ slope_noise).sum(axis=1))
        doubt = ((curvature.draws @ inverse) * inverse).sum(axis=1).var(axis=0)
        estimates = map(Estimate, best[kept], errors, 2 * inverse.diagonal() ** 2 / doubt)
        by_chance = np.vdot(slope_noise, inverse @ slope_noise)
        return Fit(
            dict(zip(kept[:-1], estimates, strict=False)),
            separated,
            last.loss,
            has_converged=bool(last.gradient @ inverse @ last.gradient < _SETTLED + 10 * by_chance),
        )

    def _separated(self, coefficients: Floats, hessian: Floats) -> list[int]:
        own = hessian.diagonal() - hessian[-1] ** 2 / hessian[-1, -1]
        return [
            at
            for at, term in enumerate(self._design.terms)
            if abs(coefficients[at]) * term.step > _SEPARATED_LOG
            and own[at] < _SEPARATED_INFORMATION * term.step**2
        ]

    def _descend(
        self, start: Floats, free: list[int], hessian: Floats, tolerance: float, totals: Totals
    ) -> tuple[Floats, Point]:
        """The optimum over the `free` terms, and the last point tried. `totals` are at `start`."""
        noise = Noise(float(self._noise("loss")), np.linalg.norm(self._slope_noise[free], axis=1))
        inverse, at = np.linalg.inv(hessian), start.copy()
        descent = Descent(start[free], lambda gradient: inverse @ gradient, noise, tolerance)
        for sums in range(1, _MOST_SUMS + 1):
            slopes = self._to_weights.T @ np.diff(totals["gradient"][:, 0])[:, 0] / 2
            pull = self._prior * at
            last = Point(at[free], totals["loss"][0] + pull @ at / 2, (slopes + pull)[free])
            descent.advance(last.loss, last.gradient)
            if descent.is_done or sums == _MOST_SUMS:
                break
            at[free] = descent.trial
            totals = self._ask(at)
        at[free] = descent.weights
        return at, last

    def _noise(self, name: str, hessian: HessianForm | None = None) -> Floats:
        summands = self._request(self._start, hessian).summands(self._task.schema)
        return np.asarray(self._task.setup.noise(summands[name]))

    def _ask(self, coefficients: Floats, hessian: HessianForm | None = None) -> Totals:
        return self._task.ask(self._request(coefficients, hessian))

    def _request(self, coefficients: Floats, hessian: HessianForm | None) -> PatientLoss:
        halves = np.outer(self._to_weights @ coefficients, [-0.5, 0.5])
        return PatientLoss(
            arrays={"weights": halves[:, None].astype(np.float32)},
            hessian=hessian,
            refit=self._refit,
            with_test=self._with_test,
        )


def _mean_products(schema: Schema) -> Floats:
    """Of the inputs, as they would be if the columns were independent."""
    owners = np.append(schema.input_features, -1)
    means, squares = (owners == -1).astype(float), np.ones(len(owners))
    for at, feature in enumerate(schema.features):
        if isinstance(feature, Category):
            own = np.flatnonzero(owners == at)
            shares = np.maximum(feature.shares or np.ones(len(feature.levels)), 0.01)
            means[own] = squares[own] = (shares / max(shares.sum(), 1))[-len(own) :]
    return np.where(owners[:, None] == owners, np.diag(squares), np.outer(means, means))
