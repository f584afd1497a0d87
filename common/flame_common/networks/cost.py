"""How much arithmetic a network of any architecture does for one row."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from flame_common.networks.base import FlatNetwork


def multiplications(network: FlatNetwork, n_inputs: int) -> int:
    """Roughly: each layer's weights, times the tokens or steps that it is applied to.

    A layer that does much else gives that as `other_work`, in multiplications of the same time.
    """
    # A layer whose weights another reads directly is never called, and counts once.
    uses = dict.fromkeys(network.module.modules(), 1)

    def note(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim > 2:
            width = inputs[0].shape[1 if isinstance(layer, nn.Conv1d) else -1]
            uses[layer] = inputs[0].numel() // max(width, 1)

    hooks = [layer.register_forward_pre_hook(note) for layer in uses]
    network.probabilities(np.ones((1, n_inputs), np.float32))  # so every visit is a real one
    for hook in hooks:
        hook.remove()
    other_work = sum(getattr(layer, "other_work", 0) for layer in uses)
    return other_work + sum(
        n * p.numel() for layer, n in uses.items() for p in layer.parameters(recurse=False)
    )
