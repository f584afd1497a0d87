"""Small parts that several networks share."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

Norm = Callable[[int], nn.Module]


class ByteDropout(nn.Dropout):
    """Dropout from one random byte a unit. On a CPU torch's own costs as much as a wide layer."""

    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * 256)
        if not self.training or not dropped:
            return input
        words = input.new_empty(input.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: input.numel()].view(input.shape)
        return input * draws.ge_(dropped).to(input.dtype).mul_(256 / (256 - dropped))


def use_byte_dropout(module: nn.Module) -> None:
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Dropout:
                setattr(parent, name, ByteDropout(child.p))


def mlp(widths: Sequence[int], *, norm: Norm = nn.Identity, dropout: float = 0.0) -> nn.Sequential:
    layers = nn.Sequential()
    for d_in, d_out in pairwise(widths):
        layers.extend([nn.Linear(d_in, d_out), norm(d_out), nn.ReLU(), nn.Dropout(dropout)])
    return layers


def encoder_layers(
    *, n_layers: int, d_model: int, n_heads: int, d_hidden: int, dropout: float
) -> nn.ModuleList:
    """Vaswani et al. (2017): normalised after each residual, with no dropout inside attention."""
    layers = [
        nn.TransformerEncoderLayer(d_model, n_heads, d_hidden, dropout, batch_first=True)
        for _ in range(n_layers)
    ]
    for layer in layers:
        layer.self_attn.dropout = 0.0
    return nn.ModuleList(layers)


def mean_of_real(steps: Tensor, real: Tensor) -> Tensor:
    return (steps * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True)
