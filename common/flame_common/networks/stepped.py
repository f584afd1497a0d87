"""The default network: small, with cut-offs learnt from the cohort."""

import torch
from torch import Tensor, nn

from flame_common.networks.base import Network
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

    def features(self, inputs: Tensor) -> Tensor:
        # Only inputs with a cut-off: in a wide table they are few.
        n_steps = self.cut_offs.sharpness.count_nonzero(dim=1)
        cut = n_steps.nonzero()[:, 0]
        distances = inputs[:, cut, None] - self.cut_offs.thresholds[cut]
        steps = (distances * self.cut_offs.sharpness[cut]).tanh() / n_steps[cut, None].sqrt()
        stepped = (inputs * self.slopes).index_add(1, cut, (steps * self.heights[cut]).sum(dim=2))
        return torch.cat([self.body(stepped), stepped], dim=1)
