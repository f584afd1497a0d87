"""Fitting a weighted sum of terms to noisy gradients, in few sums.

1. Screening: the gradient of each input's simplest terms gives a prior variance for all its terms.
2. The terms that would show through the noise are kept, and their correlations are asked for.
3. Newton steps with that one Hessian. Each gradient gives a noisy reading of Hessian × weights, and
   the next weights are the posterior mean given all the readings so far.
4. The slope and the intercepts are calibrated.

Until then the classes are balanced, which makes the Hessian at the start nearly an upper bound.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.additive import TermGradient, TermProducts
from flame_common.members.additive.calibration import calibrate, calibration_share
from flame_common.members.additive.sums import Budget, Reading, Steps, rising_shares
from flame_common.members.additive.terms import Terms
from flame_common.numerics.curves import Additive, Floats
from flame_common.numerics.scores import softmax

_SCREENING, _PRODUCTS = 0.28, 0.1  # shares of the member's budget
_N_STEPS = 9
_MOST_TERMS = 300
# A gradient is clipped at a multiple of a typical one's norm. More bias is worth less noise, so the
# multiple rises with the rarest class's patients for each standard deviation of noise.
_PATIENTS_OVER_NOISE, _CLIP_MULTIPLES = (100, 5000), (0.7, 1.6)
_PRIOR_VARIANCES = np.geomspace(1e-3, 1, 7)  # that the weight of a screened term may have
_SCREENED = 0.25  # the least relative prior: an input's line, its simplest bend, and its gaps
_POOLING = 0.05  # an input may matter only beside others
_SHRINKAGE = 0.5  # correlated inputs are each credited with their common effect
_LEAST_SIGNAL = 1.5  # of a term that is kept, as a multiple of its error's variance
_EIGENVALUE_FLOORS = 0.02, 0.5


class Learner:
    """Weights are [term, contrast], in the contrasts of classes that make the Hessian diagonal."""

    def __init__(self, counts: Floats, budget: Budget) -> None:
        self._counts, self._budget = counts, budget
        # Down to the second largest class, so that one very rare class does not mute all others.
        balanced = np.sort(counts)[-2]
        self._class_weights = np.minimum(1, balanced / counts)
        weighted = self._class_weights * counts
        self._shares = shares = weighted / weighted.sum()
        values, vectors = np.linalg.eigh(np.diag(shares) - np.outer(shares, shares))
        self._curvatures, self._contrasts = weighted.sum() * values[1:], vectors[:, 1:]
        residual = np.linalg.norm(np.eye(len(counts))[counts.argmax()] - shares)
        quiet = np.log(balanced / budget.in_total(1))
        self._clip = residual * np.interp(quiet, np.log(_PATIENTS_OVER_NOISE), _CLIP_MULTIPLES)

    def fit(self, terms: Terms) -> Steps[Additive]:
        fitting = 1 - _SCREENING - _PRODUCTS - calibration_share(self._budget, self._counts)
        is_screened = terms.priors >= _SCREENED
        weights = np.zeros((len(terms.inputs), len(self._curvatures)))
        screened = yield from self._gradient(
            terms.take(is_screened), weights[is_screened], _SCREENING
        )
        priors = self._priors(terms, is_screened, screened)
        readings, precisions = weights.copy(), is_screened / screened.noise**2
        readings[is_screened] = screened.total
        kept = np.append(0, self._choose(terms, priors, fitting))
        terms, weights = terms.take(kept), weights[kept]
        priors, readings, precisions = _SHRINKAGE * priors[kept], readings[kept], precisions[kept]
        # The term that is put first becomes the constant.
        terms.heights[0], terms.variances[0], priors[0], precisions[0] = 1, 1, 1, 0

        products = yield from self._products(terms)
        for share in rising_shares(fitting, _N_STEPS):
            gradient, noise = yield from self._gradient(terms, weights, share)
            reading = gradient + products @ weights * self._curvatures
            precisions = precisions + noise**-2
            readings += (reading - readings) / (noise**2 * precisions[:, None])
            # Screening misses an input whose effect a correlated one hides.
            widened = np.maximum(priors, np.mean(weights**2, axis=1))
            weights = self._posterior(products, readings, 1 / precisions, widened)
        weights[0] = -products[0, 1:] @ weights[1:] / products[0, 0]  # logits with a mean of 0
        by_class = weights @ self._contrasts.T
        model, covariance = self._model(terms, weights), by_class.T @ products @ by_class
        return (yield from calibrate(model, covariance, self._counts, self._budget))

    def _model(self, terms: Terms, weights: Floats) -> Additive:
        return terms.model(weights @ self._contrasts.T, np.log(self._shares))

    def _arrays(self, terms: Terms, weights: Floats, scale: float) -> dict[str, Any]:
        return {
            **asdict(self._model(terms, weights)),
            "term_inputs": terms.inputs.astype(np.int64),
            "term_heights": terms.capped_heights / scale,
        }

    def _gradient(self, terms: Terms, weights: Floats, share: float) -> Steps[Reading]:
        scale = self._clip * terms.variances.sum() ** 0.5
        total, noise = yield from self._budget.ask(
            TermGradient,
            share,
            arrays=self._arrays(terms, weights, scale),
            class_weights=tuple(self._class_weights),
        )
        return Reading(scale * total @ self._contrasts, scale * noise)

    def _priors(self, terms: Terms, is_screened: NDArray[np.bool_], screened: Reading) -> Floats:
        """Each term's prior variance, by empirical Bayes over a mixture of normal distributions."""
        hessians = terms.variances[is_screened, None] * self._curvatures
        estimates, errors = screened.total / hessians, (screened.noise**2 + hessians) / hessians**2
        variances = _PRIOR_VARIANCES[:, None, None]
        fits = -(estimates**2 / (variances + errors) + np.log(variances + errors)).sum(axis=2).T / 2
        mixture = np.ones(len(variances))
        for _ in range(20):
            memberships = softmax(fits + np.log(mixture))
            mixture = memberships.sum(axis=0) + 0.5
        trust = variances / (variances + errors)
        squares = ((trust * estimates) ** 2 + trust * errors).mean(axis=2).T
        own = np.zeros(len(terms.inputs))
        own[is_screened] = (memberships * squares).sum(axis=1)
        by_input = np.zeros(len(terms.knots))
        np.maximum.at(by_input, terms.inputs, own)
        by_input += _POOLING * own[is_screened].mean()
        return np.asarray(np.maximum(own, by_input[terms.inputs] * terms.priors))

    def _choose(self, terms: Terms, priors: Floats, share: float) -> NDArray[np.intp]:
        """Each further term adds noise to all, so keep those whose signal would exceed it."""
        order = np.argsort(-priors * terms.variances, kind="stable")[:_MOST_TERMS]
        variances = terms.variances[order]
        noises = (self._clip * self._budget.in_total(share)) ** 2 * (1 + variances.cumsum())
        hessians = variances * self._curvatures.max()
        is_worth = priors[order] > _LEAST_SIGNAL * (noises + hessians) / hessians**2
        return np.sort(order[: max(2, np.count_nonzero(is_worth))])

    def _products(self, terms: Terms) -> Steps[Floats]:
        """The terms' mean products, shrunk toward those of uncorrelated terms."""
        expected, square = np.diag(terms.variances), terms.variances.sum()
        arrays = self._arrays(terms, np.zeros((len(expected), len(self._curvatures))), square**0.5)
        total, noise = yield from self._budget.ask(TermProducts, _PRODUCTS, arrays=arrays)
        unit = square / self._counts.sum()
        values, vectors = np.linalg.eigh(unit * (total + total.T) / 2 - expected)
        # Noise alone gives eigenvalues up to this edge, and pushes any larger one further out.
        edge = unit * noise * (2 * len(values)) ** 0.5
        trust = max(0, 1 - edge**2 / 4 / np.mean(values**2))
        sizes = np.sqrt(np.maximum(values**2 - edge**2, (trust * values) ** 2))
        values, vectors = np.linalg.eigh(expected + vectors * np.sign(values) * sizes @ vectors.T)
        # A curvature that is too low makes the steps overshoot.
        floored = np.maximum(values, np.clip(edge, *_EIGENVALUE_FLOORS))
        return np.asarray(vectors * floored @ vectors.T)

    def _posterior(
        self, products: Floats, readings: Floats, errors: Floats, priors: Floats
    ) -> Floats:
        """A reading varies by the weights' prior, by the sample of patients, and by the noise."""
        weights = []
        for curvature, reading in zip(self._curvatures, readings.T, strict=True):
            hessian = curvature * products
            covariance = priors[:, None] * hessian
            variance = hessian @ covariance + hessian + np.diag(errors)
            weights.append(covariance @ np.linalg.solve(variance, reading))
        return np.column_stack(weights)
