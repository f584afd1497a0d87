"""The FLAME paper's fully connected network."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.by_hand import Dense, Dropout

if TYPE_CHECKING:
    from flame_common.networks.fused import NormalisedLayer


class DNN(Network):
    """Linear, normalisation, ReLU and dropout for each hidden width, then a linear head."""

    def __init__(
        self,
        *,
        d_in: int,
        d_hidden: Sequence[int],
        d_out: int,
        norm: Literal["layer", "batch"],
        dropout: float,
    ) -> None:
        super().__init__(d_in)
        normalisation = nn.LayerNorm if norm == "layer" else nn.BatchNorm1d
        self.linears = nn.ModuleList(nn.Linear(*shape) for shape in pairwise([d_in, *d_hidden]))
        self.norms = nn.ModuleList(normalisation(width) for width in d_hidden)
        self.head = nn.Linear(d_hidden[-1], d_out)
        self.norm = norm
        self.dropout = dropout

    def logits(self, inputs: Tensor) -> Tensor:
        hidden = inputs
        for linear, norm in zip(self.linears, self.norms, strict=True):
            hidden = nn.functional.dropout(norm(linear(hidden)).relu(), self.dropout, self.training)
        logits: Tensor = self.head(hidden)
        return logits

    def write_gradient(
        self, inputs: Tensor, targets: Tensor, rng: np.random.Generator
    ) -> Tensor | float:
        if self.norm != "layer" or not inputs.is_cpu:
            return super().write_gradient(inputs, targets, rng)
        layers, head = self._by_hand
        hidden = inputs.numpy().T
        for layer in layers:
            hidden = layer.forward(hidden, rng)
        loss, delta = self.criterion.with_gradient(head.forward(hidden).T, targets.numpy())
        delta = head.backward(delta.T)
        for layer in reversed(layers):
            layer.write_gradient(delta)
            if layer is not layers[0]:
                delta = layer.weight.values.T @ delta
        return loss

    @cached_property
    def _by_hand(self) -> tuple[list["NormalisedLayer"], Dense]:
        from flame_common.networks.fused import NormalisedLayer

        dropout, pairs = Dropout(self.dropout), zip(self.linears, self.norms, strict=True)
        return [NormalisedLayer(linear, norm, dropout) for linear, norm in pairs], Dense(self.head)
