"""The networks and their one trainer. Importing this package imports torch."""

import numpy as np
import torch
from numpy.typing import NDArray

from flame_common.networks.base import FlatNetwork
from flame_common.networks.dnn import DNN
from flame_common.networks.shape import Shape
from flame_common.schema import Schema
from flame_common.study import Architecture

_HIDDEN_WIDTHS = {"dnn5": (256, 256, 128, 128, 64)}


def build_network(architecture: Architecture, schema: Schema, seed: int = 0) -> FlatNetwork:
    """Build a network on the GPU if there is one. Its initial weights do not depend on that."""
    shape = Shape.of(schema)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = DNN(
            d_in=shape.n_flat,
            d_hidden=_HIDDEN_WIDTHS[architecture.model],
            d_out=shape.n_classes,
            norm=architecture.norm,
            dropout=architecture.dropout,
        )
    return FlatNetwork(module.to("cuda" if torch.cuda.is_available() else "cpu"))


def load_network(
    architecture: Architecture, schema: Schema, arrays: dict[str, NDArray[np.generic]]
) -> FlatNetwork:
    network = build_network(architecture, schema)
    network.load_named_arrays(arrays)
    return network
