"""What a sequence of noisy releases costs, by Opacus's Rényi accountant.

Every release is the Gaussian mechanism on a Poisson sample of one part's patients.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ORDERS = [1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, *range(4, 32), 32, 40, 48, 64, 96, 128, 256, 512, 1024]


class Release(NamedTuple):
    noise: float  # its standard deviation over one patient's greatest influence
    sample_rate: float = 1.0


@lru_cache(maxsize=256)
def _divergences(release: Release) -> NDArray[np.float64]:
    from opacus.accountants.analysis.rdp import compute_rdp  # Opacus takes seconds to import

    rdp = compute_rdp(
        q=release.sample_rate, noise_multiplier=release.noise, steps=1, orders=_ORDERS
    )
    return np.asarray(rdp)


def epsilon_of(releases: Counter[Release], delta: float) -> float:
    """The ε of all `releases` together. Half of `delta` is left for naming category levels."""
    from opacus.accountants.analysis.rdp import get_privacy_spent

    total = sum(count * _divergences(release) for release, count in releases.items())
    with warnings.catch_warnings(action="ignore"):  # an order at the list's end is loose, not wrong
        return max(0.0, float(get_privacy_spent(orders=_ORDERS, rdp=total, delta=delta / 2)[0]))


def least_noise(plan: Callable[[float], Counter[Release]], epsilon: float, delta: float) -> float:
    """The noise at which the releases `plan(noise)` just fit in `epsilon`."""
    low, high = 0.05, 1e6
    while high > 1.001 * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if epsilon_of(plan(middle), delta) <= epsilon else (middle, high)
    return high
