"""Networks in which features attend to each other."""

import rtdl_revisiting_models
import torch
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.layers import encoder_layers, mlp
from flame_common.networks.shape import Shape
from flame_common.networks.tokens import FeatureTokens


class _WithClassToken(nn.Module):
    """Puts first a learnt token, at which the prediction is read."""

    def __init__(self, d_token: int) -> None:
        super().__init__()
        self.token = nn.Parameter(d_token**-0.5 * (2 * torch.rand(d_token) - 1))

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.token.expand(len(tokens), 1, -1), tokens], dim=1)


class FTTransformer(Network):
    """Gorishniy et al. (2021), from their package, at its default size and the FLAME paper's."""

    def __init__(self, shape: Shape, *, dropout: float, d_block: int = 192) -> None:
        super().__init__(shape.n_flat)
        backbone = rtdl_revisiting_models.FTTransformerBackbone(
            d_out=None,
            n_blocks=3,
            d_block=d_block,
            attention_n_heads=8,
            attention_dropout=min(2 * dropout, 0.95),
            ffn_d_hidden_multiplier=4 / 3,
            ffn_dropout=dropout,
            residual_dropout=0.0,
        )
        self.body = nn.Sequential(
            FeatureTokens(shape, d_token=d_block),
            _WithClassToken(d_block),
            backbone,
            nn.LayerNorm(d_block),
            nn.ReLU(),
        )
        self.head = nn.Linear(d_block, shape.n_classes)


class TabTransformer(Network):
    """Huang et al. (2020): categories pass through a Transformer, and join the numbers in an MLP.

    Theirs normalises across a row's numbers, which would erase a lone one. Ours are standardised.
    """

    def __init__(self, shape: Shape, *, dropout: float, d_token: int = 32) -> None:
        super().__init__(shape.n_flat)
        self.numbers, self.levels = shape.numbers, shape.levels
        self.context, width = nn.Sequential(), len(self.numbers)
        if shape.categories:
            tokens = FeatureTokens(shape.of_categories(), d_token=d_token)
            layers = encoder_layers(
                n_layers=6, d_model=d_token, n_heads=8, d_hidden=4 * d_token, dropout=dropout
            )
            self.context = nn.Sequential(tokens, *layers, nn.Flatten())
            width += tokens.n_tokens * d_token
        unit = min(max(width, 32), 128)  # theirs is `width`
        self.dense = mlp([width, 4 * unit, 2 * unit], dropout=dropout)
        self.head = nn.Linear(2 * unit, shape.n_classes)

    def features(self, inputs: Tensor) -> Tensor:
        joined = [self.context(inputs[:, self.levels]), inputs[:, self.numbers]]
        features: Tensor = self.dense(torch.cat(joined, dim=1))
        return features


class SAINT(Network):
    """Somepalli et al. (2021), supervised: attention among features, then among whole rows.

    Their rows attend to the others in the batch, so one patient's prediction would depend on who
    else is scored. Here they attend to `n_rows` learnt rows, which belong to no patient.
    """

    def __init__(
        self, shape: Shape, *, dropout: float, d_token: int = 16, n_rows: int = 32
    ) -> None:
        super().__init__(shape.n_flat)
        tokens = FeatureTokens(shape, d_token=d_token)
        layers = encoder_layers(
            n_layers=1, d_model=d_token, n_heads=4, d_hidden=4 * d_token, dropout=dropout
        )
        self.among_features = nn.Sequential(
            tokens, nn.ReLU(), _WithClassToken(d_token), *layers, nn.Flatten()
        )
        self.d_token, d_row = d_token, (tokens.n_tokens + 1) * d_token
        self.rows = nn.Parameter(torch.randn(n_rows, d_row))
        self.among_rows = nn.MultiheadAttention(d_row, num_heads=4)
        self.feed_forward = mlp([d_row, 256], dropout=dropout).append(nn.Linear(256, d_row))
        self.norms = nn.ModuleList(nn.LayerNorm(d_row) for _ in range(2))
        self.dense = mlp([d_token, 128])
        self.head = nn.Linear(128, shape.n_classes)

    def features(self, inputs: Tensor) -> Tensor:
        rows = self.among_features(inputs)
        attended, _ = self.among_rows(rows, self.rows, self.rows, need_weights=False)
        rows = self.norms[0](rows + attended)
        rows = self.norms[1](rows + self.feed_forward(rows))
        features: Tensor = self.dense(rows[:, : self.d_token])
        return features


class _Interacting(nn.Module):
    def __init__(self, d_in: int, *, n_heads: int, d_head: int, dropout: float) -> None:
        super().__init__()
        self.n_heads, self.dropout = n_heads, nn.Dropout(dropout)
        self.projections = nn.Linear(d_in, 4 * n_heads * d_head, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.projections(tokens).unflatten(-1, (4, self.n_heads, -1))
        query, key, value, residual = projected.permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=1.0)
        return torch.relu(self.dropout(attended) + residual).transpose(1, 2).flatten(2)


class AutoInt(Network):
    """Song et al. (2019): three layers of attention with a projected residual, and no more."""

    def __init__(self, shape: Shape, *, dropout: float) -> None:
        super().__init__(shape.n_flat)
        tokens = FeatureTokens(shape, d_token=16)
        layers = (_Interacting(d, n_heads=2, d_head=32, dropout=dropout) for d in (16, 64, 64))
        self.body = nn.Sequential(tokens, *layers, nn.Flatten())
        self.head = nn.Linear(tokens.n_tokens * 64, shape.n_classes)
