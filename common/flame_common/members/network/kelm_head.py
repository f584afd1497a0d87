"""Fitting the KELM head: one sum for the solve, and one to choose λ and calibrate."""

from typing import Any

import numpy as np
import torch

from flame_common.computations.network import KernelLosses, KernelMoments
from flame_common.networks import kelm
from flame_common.networks.base import FlatNetwork
from flame_common.networks.shape import Shape
from flame_common.numerics.scores import balanced_weights, log_of
from flame_common.study import NetworkSettings
from flame_common.system.terminal import log
from flame_server.preprocessing import Prepared
from flame_server.run.context import OngoingRun

_GAMMA = 0.01
_FEATURES_FOR_GAMMA = 32  # the paper's table
_LAMBDAS = np.logspace(3, -5, 9)  # a tie goes to the first
_SLOPES = np.geomspace(0.25, 32, 57)
# Without validation rows. The scores estimate probabilities, and 3·(2p − 1) is near logit(p).
_PLAIN_LAMBDA, _PLAIN_SLOPE = 1.0, 3.0


def fit_kelm_head(run: OngoingRun, network: FlatNetwork) -> FlatNetwork:
    """`network` with a KELM head, calibrated under the class weights like any network."""
    federation, settings, prepared = run.federation, run.network, run.prepared
    counts, held_out = (
        np.array(prepared.class_counts(), float),
        np.array(prepared.rows["validation"]),
    )
    weights = np.ones_like(counts) if settings.class_weights == "none" else balanced_weights(counts)
    gamma = settings.kelm_gamma or _default_gamma(settings, prepared)
    d_in = network.module.head.in_features
    frequencies = kelm.draw_frequencies(d_in, settings.kelm_features, gamma, run.study.seed)
    architecture = settings.architecture
    arrays = {"weights": network.read(), "frequencies": frequencies}

    federation.take_traffic()
    given: dict[str, Any] = {"architecture": architecture, "class_weights": tuple(weights)}
    totals = federation.sum(KernelMoments(**given, arrays=arrays))
    noise = federation.setup.cell_noise * weights.max()
    lambdas = _LAMBDAS if held_out.any() else np.array([_PLAIN_LAMBDA])
    if settings.kelm_lambda:
        lambdas = np.array([settings.kelm_lambda])
    solutions = np.ascontiguousarray(kelm.solve(totals["gram"], totals["moments"], lambdas, noise))

    chosen, slope = 0, _PLAIN_SLOPE
    if held_out.any():
        candidates = {**arrays, "solutions": solutions, "slopes": _SLOPES}
        totals = federation.sum(KernelLosses(**given, arrays=candidates))
        # Smoothing: half a misclassified patient is added, so that the slope stays finite.
        losses = totals["log_losses"] + _SLOPES / 2
        chosen, at = divmod(int(losses.argmin()), len(_SLOPES))
        slope = float(_SLOPES[at])

    network = kelm.with_kernel_head(network, frequencies)
    head = network.module.head
    head.weight.data.copy_(torch.from_numpy(slope * solutions[chosen].T))
    head.bias.data.copy_(torch.from_numpy(log_of(np.sign(counts))))  # rules out an empty class
    found = {"gamma": gamma, "lambda": float(lambdas[chosen]), "slope": slope}
    run.end_round("kelm", 1, None, **found)
    log.info("Fitted the KELM head with γ = %.3g and λ = %g.", gamma, found["lambda"])
    return network


def _default_gamma(settings: NetworkSettings, prepared: Prepared) -> float:
    """Distances between plain inputs grow with their number; an encoder's width is fixed."""
    if settings.model != "kelm":
        return _GAMMA
    return _GAMMA * _FEATURES_FOR_GAMMA / Shape.of(prepared.inputs).n_features
