"""Fully connected networks beyond the plain one: ResNet, the autoencoder and DeepFM."""

import rtdl_revisiting_models
import torch
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.layers import Norm, mlp
from flame_common.networks.shape import Shape
from flame_common.networks.tokens import FeatureTokens


class ResNet(Network):
    """Gorishniy et al. (2021), from their package. Theirs has `norm` = BatchNorm."""

    def __init__(self, shape: Shape, *, norm: Norm, dropout: float, d_block: int = 192) -> None:
        super().__init__(shape.n_flat)
        residual = rtdl_revisiting_models.ResNet(
            d_in=shape.n_flat,
            d_out=None,
            n_blocks=2,
            d_block=d_block,
            d_hidden_multiplier=2.0,
            dropout1=dropout,
            dropout2=0.0,
        )
        for block in residual.blocks:
            block.normalization = norm(d_block)
        self.body = nn.Sequential(residual, norm(d_block), nn.ReLU())
        self.head = nn.Linear(d_block, shape.n_classes)


class Autoencoder(Network):
    """It first learns to rebuild its inputs, and then a head learns to classify their code."""

    def __init__(self, shape: Shape, *, norm: Norm, dropout: float) -> None:
        super().__init__(shape.n_flat)
        self.body = mlp([shape.n_flat, 256, 128, 64], norm=norm, dropout=dropout)
        self.decoder = mlp([64, 128, 256], norm=norm).append(nn.Linear(256, shape.n_flat))
        self.head = nn.Linear(64, shape.n_classes)

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        if self.is_pretraining:
            return nn.functional.mse_loss(self.decoder(self.features(inputs)), inputs)
        return super().loss(inputs, targets)


class DeepFM(Network):
    """Guo et al. (2017): a factorisation machine and a deep network on the same embeddings.

    Theirs has one output. Here each class has its own weights on the products' dimensions.
    """

    def __init__(self, shape: Shape, *, dropout: float, d_token: int = 10) -> None:
        super().__init__(shape.n_flat)
        self.tokens = FeatureTokens(shape, d_token=d_token)
        self.deep = mlp([self.tokens.n_tokens * d_token, 400, 400, 400], dropout=dropout)
        self.head = nn.Linear(shape.n_flat + d_token + 400, shape.n_classes)

    def features(self, inputs: Tensor) -> Tensor:
        tokens = self.tokens(inputs)
        pairs = (tokens.sum(dim=1).square() - tokens.square().sum(dim=1)) / 2
        # Dividing keeps the sum over all pairs at one size, however many features there are.
        return torch.cat([inputs, pairs / tokens.shape[1], self.deep(tokens.flatten(1))], dim=1)
