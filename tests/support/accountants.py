"""Privacy accountants that share nothing with the product's, straight from the definitions."""

import math

import numpy as np
from scipy import integrate, optimize, signal, stats


def _divergence(release, order):
    noise, rate = release

    def integrand(x):
        shifted = math.log(rate) + (2 * x - 1) / (2 * noise**2)
        ratio = np.logaddexp(math.log1p(-rate), shifted) if rate < 1 else shifted
        return np.exp(order * ratio - x**2 / (2 * noise**2)) / (noise * math.sqrt(2 * math.pi))

    return math.log(integrate.quad(integrand, -15 * noise, order + 15 * noise)[0]) / (order - 1)


def renyi_epsilon(releases, delta):
    """For the sampled Gaussian mechanism, with the conversion of Balle et al. (2020)."""
    return min(
        sum(count * _divergence(release, order) for release, count in releases.items())
        + math.log1p(-1 / order)
        - math.log(delta * order) / (order - 1)
        for order in range(2, 20)
    )


def loss_distribution_epsilon(noises, delta, step=2e-4):
    """Of Gaussian releases, by convolving their privacy losses (Koskela et al., 2020)."""
    masses, lowest = np.ones(1), 0
    for noise in noises:
        loss = stats.norm(1 / (2 * noise**2), 1 / noise)
        grid = np.arange(*np.rint(loss.ppf([1e-14, 1 - 1e-14]) / step))
        own = loss.cdf((grid + 0.5) * step) - loss.cdf((grid - 0.5) * step)
        masses, lowest = signal.fftconvolve(masses, own), lowest + grid[0]
    losses = (lowest + np.arange(len(masses))) * step

    def excess(epsilon):
        return masses @ np.maximum(-np.expm1(np.minimum(epsilon - losses, 0)), 0) - delta

    return optimize.brentq(excess, 0, losses[-1])
