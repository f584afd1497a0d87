"""The terms that a model is a weighted sum of: curves of one input, with mean 0 and variance 1."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.data.schema import QUANTILE_LEVELS, Category, Number, Schema
from flame_common.numerics.curves import Floats

_N_KNOTS = len(QUANTILE_LEVELS)
_KNOT_SHARES = np.diff([0, *(QUANTILE_LEVELS[1:] + QUANTILE_LEVELS[:-1]) / 2, 1])
_HIGHEST_DEGREE = 6
_GAP_PRIOR = 0.25
_RARE = 0.1  # a rarer value is scaled as if it had this share, or one patient would weigh too much
_LARGEST_INPUT = 20.0  # standard deviations, as the linear member reads them
_CAP = 3.0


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
        return np.clip(self.heights, -_CAP, _CAP)

    def take(self, chosen: NDArray[Any]) -> "Terms":
        names = ("inputs", "heights", "priors", "variances")
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})


_Term = tuple[Floats, float, float]  # heights, prior, variance


def terms_of(schema: Schema, *, straight: bool) -> Terms:
    """With `straight`, those of a logistic regression."""
    knots, by_input = [], []
    for feature, share in zip(schema.input_features, _level_shares(schema), strict=True):
        number = schema.features[feature]
        if isinstance(number, Number):
            own_knots, terms = _line(number) if straight else _curves(number)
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
    scores = _padded(np.array([-_LARGEST_INPUT, -_CAP, _CAP, _LARGEST_INPUT]))
    imputed = (number.median - number.mean) / number.scale
    return number.mean + number.scale * scores, [(np.append(scores, imputed), 1.0, 1.0)]


def _curves(number: Number) -> tuple[Floats, list[_Term]]:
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
        powers = np.vander(scores, min(_HIGHEST_DEGREE + 1, len(values)), increasing=True)
        weights = np.sqrt(shares)[:, None]
        curves = (np.linalg.qr(powers * weights)[0] / weights).T[1:]
        curves = np.clip(curves, -_CAP, _CAP)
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
        no, yes, variance = _indicator(number.gaps)
        terms.append((np.append(np.full(_N_KNOTS, no), yes), _GAP_PRIOR, variance))
    return knots, terms
