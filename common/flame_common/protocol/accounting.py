"""What a sequence of noisy releases costs, by Opacus.

Every release is the Gaussian mechanism. On all of a part's patients, any sequence of them is one
Gaussian mechanism whose 1/σ² is the sum of theirs, and its ε is known exactly (Dong, Roth and Su,
2022). A study that samples patients, as DP-SGD does, has Rényi accounting throughout. The study's
settings decide which, so that the choice cannot depend on an answer.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flame_common.study import Privacy

_ORDERS = [1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, *range(4, 32), 32, 40, 48, 64, 96, 128, 256, 512, 1024]
_LARGEST_MU = 20  # an ε of about 300; Opacus's search ends at 500


class Release(NamedTuple):
    noise: float  # its standard deviation over one patient's greatest influence
    sample_rate: float = 1.0


def naming_delta(privacy: Privacy) -> float:
    """The part of δ that is the chance of naming a label which only one patient has."""
    return privacy.delta / 4


def epsilon_of(releases: Counter[Release], privacy: Privacy) -> float:
    """The ε of all `releases` together."""
    delta = privacy.delta - naming_delta(privacy)
    if privacy.batch_size:
        return _renyi_epsilon(releases, delta)
    mu = math.hypot(*(math.sqrt(count) / release.noise for release, count in releases.items()))
    return _gaussian_epsilon(mu, delta)


def least_noise(plan: Callable[[float], Counter[Release]], privacy: Privacy) -> float:
    """The noise at which the releases `plan(noise)` just fit in the study's ε."""
    assert privacy.epsilon
    low, high = 0.05, 1e6
    while high > 1.001 * low:
        middle = (low * high) ** 0.5
        fits = epsilon_of(plan(middle), privacy) <= privacy.epsilon
        low, high = (low, middle) if fits else (middle, high)
    return high


@lru_cache(maxsize=1024)
def _gaussian_epsilon(mu: float, delta: float) -> float:
    from opacus.accountants.analysis import gdp  # Opacus takes seconds to import

    if mu > _LARGEST_MU:
        return math.inf
    if mu <= delta or gdp.delta_eps_mu(eps=0, mu=mu) <= delta:
        return 0.0
    return float(gdp.eps_from_mu(mu=mu, delta=delta))


def _renyi_epsilon(releases: Counter[Release], delta: float) -> float:
    from opacus.accountants.analysis.rdp import get_privacy_spent

    total = sum(count * _divergences(release) for release, count in releases.items())
    with warnings.catch_warnings(action="ignore"):  # an order at the list's end is loose, not wrong
        return max(0.0, float(get_privacy_spent(orders=_ORDERS, rdp=total, delta=delta)[0]))


@lru_cache(maxsize=256)
def _divergences(release: Release) -> NDArray[np.float64]:
    from opacus.accountants.analysis.rdp import compute_rdp

    rdp = compute_rdp(
        q=release.sample_rate, noise_multiplier=release.noise, steps=1, orders=_ORDERS
    )
    return np.asarray(rdp)
