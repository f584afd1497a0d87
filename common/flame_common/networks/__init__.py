"""The networks and their one trainer. Importing this package imports torch."""

import numpy as np
import torch
from numpy.typing import NDArray

from flame_common.data.schema import Schema
from flame_common.errors import FlameError
from flame_common.networks.base import FlatNetwork
from flame_common.networks.builders import build_module
from flame_common.networks.device import usable_device
from flame_common.networks.kelm import with_kernel_head
from flame_common.networks.layers import use_byte_dropout
from flame_common.networks.losses import OutcomeLoss
from flame_common.networks.shape import Shape
from flame_common.study import Architecture
from flame_common.study.network_catalogue import has_kelm_head, is_installed, recipe_of


class NotInstalledError(FlameError):
    """A study or a model names a plug-in that this machine lacks."""


def build_network(architecture: Architecture, schema: Schema, seed: int = 0) -> FlatNetwork:
    """Build a network on the GPU if there is one. Its initial weights do not depend on that."""
    model, dropout = architecture.model, architecture.dropout
    if not is_installed(model):
        raise NotInstalledError(
            f"The network '{model}' is not installed here. Install the package that offers it."
        )
    if dropout is None:
        dropout = recipe_of(model).dropout
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = build_module(model, Shape.of(schema), dropout, architecture.norm)
    use_byte_dropout(module)
    if schema.scored:
        module.criterion = OutcomeLoss(schema.scored)
    return FlatNetwork(module.to(usable_device()))


def load_network(
    architecture: Architecture, schema: Schema, arrays: dict[str, NDArray[np.generic]]
) -> FlatNetwork:
    network = build_network(architecture, schema)
    # A run that diverged keeps its last finite network, which had no KELM head yet.
    if has_kelm_head(architecture.model) and "head.frequencies" in arrays:
        network = with_kernel_head(network, arrays["head.frequencies"])
    network.load_named_arrays(arrays)
    return network
