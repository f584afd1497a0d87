"""Fitting the KELM head: one sum for the solve, and one to choose λ and calibrate."""

from typing import Any

import numpy as np
import torch

from flame_common.computations.network import KernelLosses, KernelMoments
from flame_common.data.schema import Schema
from flame_common.members.base import Task
from flame_common.networks import kelm
from flame_common.networks.base import FlatNetwork
from flame_common.networks.shape import Shape
from flame_common.numerics.scores import balanced_weights, log_of
from flame_common.study import NetworkSettings

_GAMMA = 0.01
_FEATURES_FOR_GAMMA = 32  # the paper's table
_LAMBDAS = np.logspace(3, -5, 9)  # a tie goes to the first
_SLOPES = np.geomspace(0.25, 32, 57)
# Without validation rows. The scores estimate probabilities, and 3·(2p − 1) is near logit(p).
_PLAIN_LAMBDA, _PLAIN_SLOPE = 1.0, 3.0


def fit_kelm_head(
    task: Task, settings: NetworkSettings, network: FlatNetwork
) -> tuple[FlatNetwork, dict[str, float]]:
    """`network` with a KELM head, calibrated under the class weights, and the values chosen."""
    counts = np.array(task.class_counts(), float)
    scored = task.schema.scored
    is_plain = scored or settings.class_weights == "none"
    weights = np.ones_like(counts) if is_plain else balanced_weights(counts)
    gamma = settings.kelm_gamma or _default_gamma(settings, task.schema)
    d_in = network.module.head.in_features
    frequencies = kelm.draw_frequencies(d_in, settings.kelm_features, gamma, task.study.seed)
    architecture = settings.architecture
    arrays = {"weights": network.read(), "frequencies": frequencies}

    given: dict[str, Any] = {"architecture": architecture, "class_weights": tuple(weights)}
    request = KernelMoments(**given, arrays=arrays)
    totals, noise = (
        task.ask(request),
        float(task.setup.noise(request.summands(task.schema)["gram"])),
    )
    lambdas = _LAMBDAS if task.can_validate else np.array([_PLAIN_LAMBDA])
    if settings.kelm_lambda:
        lambdas = np.array([settings.kelm_lambda])
    solutions = np.ascontiguousarray(kelm.solve(totals["gram"], totals["moments"], lambdas, noise))

    chosen, slope = 0, 1 / scored.max_curvature if scored else _PLAIN_SLOPE
    if scored and scored.n_scores > 1:
        # The causes share one Gram matrix, but each one's curvature goes with its events.
        events = np.maximum(counts[1:], task.setup.scope.min_rows)
        solutions *= events.mean() / events
    if task.can_validate:
        candidates = {**arrays, "solutions": solutions, "slopes": _SLOPES}
        totals = task.ask(KernelLosses(**given, arrays=candidates))
        # Smoothing: half a misclassified patient is added, so that the slope stays finite.
        losses = totals["log_losses"] + (0 if scored else _SLOPES / 2)
        chosen, at = divmod(int(losses.argmin()), len(_SLOPES))
        slope = float(_SLOPES[at])

    network = kelm.with_kernel_head(network, frequencies)
    head = network.module.head
    head.weight.data.copy_(torch.from_numpy(slope * solutions[chosen].T))
    # A class with no rows is ruled out.
    bias = np.zeros(scored.n_scores) if scored else log_of(np.sign(counts))
    head.bias.data.copy_(torch.from_numpy(bias))
    found = {"gamma": gamma, "lambda": float(lambdas[chosen]), "slope": slope}
    task.say(f"Fitted the KELM head with γ = {gamma:.3g} and λ = {found['lambda']:g}.")
    return network, found


def _default_gamma(settings: NetworkSettings, schema: Schema) -> float:
    """Distances between plain inputs grow with their number; an encoder's width is fixed."""
    if settings.model != "kelm":
        return _GAMMA
    return _GAMMA * _FEATURES_FOR_GAMMA / Shape.of(schema).n_features
