"""The default network: small, with cut-offs learnt from the cohort."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.by_hand import Dense, Dropout, Floats, Weights
from flame_common.networks.layers import Norm, mlp
from flame_common.networks.shape import Shape
from flame_common.networks.tokens import CutOffs

_WIDTH = 64


class StepNet(Network):
    """Each input gains a step at each of its cut-offs, and feeds the head and two hidden layers.

    The head starts near zero, so a few rounds on few rows give little more than a linear model.
    """

    def __init__(self, shape: Shape, *, norm: Norm, dropout: float) -> None:
        super().__init__(shape.n_flat)
        self.body = mlp([shape.n_flat, _WIDTH, _WIDTH], norm=norm, dropout=dropout)
        self.cut_offs = CutOffs(shape.n_flat)
        self.slopes = nn.Parameter(torch.ones(shape.n_flat))
        self.heights = nn.Parameter(torch.ones_like(self.cut_offs.thresholds))
        self.head = nn.Linear(_WIDTH + shape.n_flat, shape.n_classes)
        nn.init.normal_(self.head.weight, std=1e-3)
        self._is_normalised, self._dropout = norm is not nn.Identity, Dropout(dropout)

    def features(self, inputs: Tensor) -> Tensor:
        # Only inputs with a cut-off: in a wide table they are few.
        n_steps = self.cut_offs.sharpness.count_nonzero(dim=1)
        cut = n_steps.nonzero()[:, 0]
        distances = inputs[:, cut, None] - self.cut_offs.thresholds[cut]
        steps = (distances * self.cut_offs.sharpness[cut]).tanh() / n_steps[cut, None].sqrt()
        stepped = (inputs * self.slopes).index_add(1, cut, (steps * self.heights[cut]).sum(dim=2))
        return torch.cat([self.body(stepped), stepped], dim=1)

    def write_gradient(
        self, inputs: Tensor, targets: Tensor, rng: np.random.Generator
    ) -> Tensor | float:
        if self._is_normalised or not inputs.is_cpu:
            return super().write_gradient(inputs, targets, rng)
        stepping, layers, head = self._by_hand
        hidden = stepped = stepping.forward(inputs.numpy().T)
        gates = []
        for layer in layers:
            hidden = layer.forward(hidden)
            is_kept = self._dropout.draw(hidden.shape, rng) >= self._dropout.dropped
            gates.append(((hidden > 0) & is_kept) * self._dropout.scale)
            hidden *= gates[-1]
        scores = head.forward(np.concatenate([hidden, stepped]))
        loss, delta = self.criterion.with_gradient(scores.T, targets.numpy())
        at_head = head.backward(delta.T)
        delta = at_head[:_WIDTH]
        for layer in reversed(layers):
            delta = layer.backward(delta * gates.pop())
        stepping.write_gradient(delta + at_head[_WIDTH:])
        return loss

    @cached_property
    def _by_hand(self) -> tuple["_Stepping", list[Dense], Dense]:
        layers = [Dense(layer) for layer in self.body.children() if isinstance(layer, nn.Linear)]
        return _Stepping(self), layers, Dense(self.head)


class _Stepping:
    """The inputs with their steps, by hand."""

    def __init__(self, network: StepNet) -> None:
        self._slopes, self._heights = Weights(network.slopes), Weights(network.heights)
        self._thresholds = network.cut_offs.thresholds.numpy()
        self._sharpness = network.cut_offs.sharpness.numpy()

    def forward(self, inputs: Floats) -> Floats:
        self._inputs, self._used = inputs, self._sharpness.nonzero()
        used, columns = self._used, self._used[0]
        distances = inputs[columns] - self._thresholds[used][:, None]
        self._steps = np.tanh(distances * self._sharpness[used][:, None])
        self._steps /= np.sqrt(np.bincount(columns)[columns, None], dtype=np.float32)
        stepped = inputs * self._slopes.values[:, None]
        np.add.at(stepped, columns, self._steps * self._heights.values[used][:, None])
        return stepped

    def write_gradient(self, delta: Floats) -> None:
        np.vecdot(delta, self._inputs, out=self._slopes.gradient)
        self._heights.gradient.fill(0)
        self._heights.gradient[self._used] = np.vecdot(delta[self._used[0]], self._steps)
