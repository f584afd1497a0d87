"""The terms that a model is a weighted sum of: curves of one input, with mean 0 and variance 1."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.linear import HIGHEST_DEGREE, TERM_BOUND
from flame_common.data.schema import QUANTILE_LEVELS, Category, Number, Schema
from flame_common.numerics.curves import Additive, Floats, curve_at
from flame_common.study.file import update

_N_KNOTS = len(QUANTILE_LEVELS)
_KNOT_SHARES = np.diff([0, *(QUANTILE_LEVELS[1:] + QUANTILE_LEVELS[:-1]) / 2, 1])
_GAP_PRIOR = 0.25
_RARE = 0.1  # a rarer value is scaled as if it had this share, or one patient would weigh too much
_LARGEST_INPUT = 20.0  # standard deviations, as the linear member reads them


@dataclass(frozen=True)
class Terms:
    knots: Floats  # [input, knot]
    inputs: NDArray[np.intp]  # of each term
    heights: Floats  # [term, knot + 1]
    priors: Floats  # the variance of each term's weight, beside that of its input's first term
    variances: Floats  # of the terms themselves

    @property
    def capped_heights(self) -> Floats:
        """Those by which residuals are weighted, so that an outlier does not use up the norm."""
        return np.clip(self.heights, -TERM_BOUND, TERM_BOUND)

    def take(self, chosen: NDArray[Any]) -> "Terms":
        names = ("inputs", "heights", "priors", "variances")
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def model(self, weights: Floats, intercepts: Floats) -> Additive:
        """`weights` are [term, score]."""
        n_inputs, n_knots = self.knots.shape
        heights = np.zeros((n_inputs, n_knots + 1, len(intercepts)))
        np.add.at(heights, self.inputs, self.heights[..., None] * weights[:, None])
        return Additive(self.knots, heights, intercepts)


_Term = tuple[Floats, float, float]  # heights, prior, variance


def terms_of(schema: Schema, *, straight: bool, degree: int = HIGHEST_DEGREE) -> Terms:
    """With `straight`, those of a logistic regression."""
    knots, by_input = [], []
    for feature, share in zip(schema.input_features, _level_shares(schema), strict=True):
        number = schema.features[feature]
        if isinstance(number, Number):
            own_knots, terms = _line(number) if straight else _curves(number, degree)
        else:
            own_knots, terms = _level(share)
        knots.append(own_knots)
        by_input.append(terms)
    if not any(by_input):  # no column was seen to vary, so only the intercepts can be fitted
        by_input[0] = [(np.zeros(_N_KNOTS + 1), 1.0, 1.0)]
    inputs = np.repeat(np.arange(len(knots)), [len(terms) for terms in by_input])
    heights, priors, variances = (
        np.array([term[part] for terms in by_input for term in terms]) for part in range(3)
    )
    return Terms(np.array(knots), inputs, heights, priors, variances)


def counted_terms(
    schema: Schema, quantiles: NDArray[np.float32], gaps: Floats, degree: int
) -> Terms:
    """Without ε, each input's quantiles and share of gaps are counted, and no budget limits terms.

    Where `gaps` has 0, a missing value is imputed, so that it singles nobody out.
    """
    firsts = np.unique(schema.input_features, return_index=True)[1]
    features = [
        update(feature, quantiles=quantiles[at].tolist(), gaps=float(gaps[at]))
        if isinstance(feature, Number)
        else feature
        for feature, at in zip(schema.features, firsts, strict=True)
    ]
    terms = terms_of(update(schema, features=features), straight=False, degree=degree)
    fills = np.array(schema.input_fills, np.float32)
    for at, heights in zip(terms.inputs, terms.heights, strict=True):
        if not gaps[at]:
            heights[-1] = curve_at(fills[at], terms.knots[at], heights)
    levels = [at for f, at in zip(features, firsts, strict=True) if isinstance(f, Category)]
    for at in (at for at in levels if gaps[at]):
        heights, prior, variance = _gap(gaps[at])
        terms = Terms(
            terms.knots,
            np.append(terms.inputs, at),
            np.vstack([terms.heights, heights]),
            np.append(terms.priors, prior),
            np.append(terms.variances, variance),
        )
    return replace(terms, heights=terms.capped_heights)


def _level_shares(schema: Schema) -> list[float | None]:
    """For each input. None for a number, and for a level that the others imply."""
    shares: list[float | None] = []
    for position, width in enumerate(np.bincount(schema.input_features)):
        feature = schema.features[position]
        if not isinstance(feature, Category):
            shares.append(None)
            continue
        own = list(feature.shares[-width:])
        implied = own.index(max(own)) if width > 1 and sum(own) > 1 - _RARE else -1
        shares += [None if at == implied else share for at, share in enumerate(own)]
    return shares


def _padded(knots: Floats) -> Floats:
    return np.pad(knots, (0, _N_KNOTS - len(knots)), mode="edge")


def _indicator(share: float) -> tuple[float, float, float]:
    """Its heights for no and for yes, and its variance."""
    share = min(max(share, 0.01), 0.99)
    variance = share * (1 - share)
    scale = max(variance, _RARE * (1 - _RARE)) ** 0.5
    return -share / scale, (1 - share) / scale, variance / scale**2


def _level(share: float | None) -> tuple[Floats, list[_Term]]:
    knots = _padded(np.array([0.0, 1.0]))
    if share is None:
        return knots, []
    no, yes, variance = _indicator(share)
    return knots, [(np.append(no + knots * (yes - no), 0), 1.0, variance)]


def _line(number: Number) -> tuple[Floats, list[_Term]]:
    scores = _padded(np.array([-_LARGEST_INPUT, -TERM_BOUND, TERM_BOUND, _LARGEST_INPUT]))
    imputed = (number.median - number.mean) / number.scale
    return number.mean + number.scale * scores, [(np.append(scores, imputed), 1.0, 1.0)]


def _curves(number: Number, highest_degree: int) -> tuple[Floats, list[_Term]]:
    """Orthonormal polynomials of the value's rank, and whether it is missing."""
    # Sites read float32, in which two knots could be one.
    values, at = np.unique(np.array(number.quantiles, np.float32), return_inverse=True)
    if codes := number.two_codes:
        knots, terms = _level(number.mean - codes[0])
        knots = knots + codes[0]
    else:
        shares = np.bincount(at, _KNOT_SHARES)
        ranks = shares.cumsum() - shares / 2
        # Half way between the normal score and the rank, which suits both shapes of column.
        scores = np.vectorize(NormalDist().inv_cdf)(ranks) + 12**0.5 * (ranks - 0.5)
        powers = np.vander(scores, min(highest_degree + 1, len(values)), increasing=True)
        weights = np.sqrt(shares)[:, None]
        curves = (np.linalg.qr(powers * weights)[0] / weights).T[1:]
        curves = np.clip(curves, -TERM_BOUND, TERM_BOUND)
        curves -= (curves @ shares)[:, None]
        knots = _padded(values.astype(np.float64))
        terms = [
            (
                np.append(_padded(curve), 0),
                degree**-2,
                float(curve**2 @ shares) * (1 - (number.gaps or 0)),
            )
            for degree, curve in enumerate(curves, start=1)
        ]
    if number.gaps:
        terms.append(_gap(number.gaps))
    return knots, terms


def _gap(share: float) -> _Term:
    no, yes, variance = _indicator(share)
    return np.append(np.full(_N_KNOTS, no), yes), _GAP_PRIOR, variance
