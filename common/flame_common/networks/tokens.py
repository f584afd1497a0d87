"""Turning a row into a sequence: one token for each feature, or one step for each visit."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flame_common.networks.shape import Shape
from flame_common.study.network_catalogue import MAX_THRESHOLDS

_MAX_TOKENS = 64
_MAX_STEPS = 50  # the KELM paper's sequence length
_SHARPNESS = 30.0  # a step rises within a fifteenth of a standard deviation
# The values' weight where a table has steps, so that noise is slower to be learnt than they are.
_PLAIN_SHARE = 0.15


class CutOffs(nn.Module):
    """Each column's thresholds. It has none until `place` gives it some."""

    thresholds: Tensor
    sharpness: Tensor  # 0 for a threshold that is not used

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("thresholds", torch.zeros(n_columns, MAX_THRESHOLDS))
        self.register_buffer("sharpness", torch.zeros(n_columns, MAX_THRESHOLDS))

    def place(self, thresholds: NDArray[np.float64]) -> None:
        """NaN marks a step that is not used."""
        self.thresholds.copy_(torch.from_numpy(np.nan_to_num(thresholds)))
        self.sharpness.copy_(torch.from_numpy(_SHARPNESS * ~np.isnan(thresholds)))


class Steps(CutOffs):
    """(rows, columns) to (rows, columns, d_out): each value, and a soft step at each threshold.

    These are the target-aware bins of Gorishniy et al. (2022), with edges that go on learning.
    """

    d_out = 1 + MAX_THRESHOLDS
    plain_share: Tensor

    def __init__(self, n_columns: int) -> None:
        super().__init__(n_columns)
        # Weight decay then pulls a threshold back to where it was found, not towards the mean.
        self.shifts = nn.Parameter(torch.zeros(n_columns, MAX_THRESHOLDS))
        self.register_buffer("plain_share", torch.ones(1))

    def place(self, thresholds: NDArray[np.float64]) -> None:
        super().place(thresholds)
        self.plain_share.fill_(_PLAIN_SHARE if self.sharpness.any() else 1)

    def forward(self, values: Tensor) -> Tensor:
        values = values[..., None]
        steps = ((values - self.thresholds - self.shifts) * self.sharpness).tanh()
        return torch.cat([self.plain_share * values, steps], dim=-1)


class FeatureTokens(nn.Module):
    """(rows, n_flat) to (rows, n_tokens, d_token): the tokeniser of Gorishniy et al. (2021).

    A number scales a vector of its own, and a category picks one. Past `max_tokens` features,
    neighbours add up in one token, so attention costs no more on a wide table.
    """

    token_of: Tensor

    def __init__(
        self, shape: Shape, *, d_token: int, max_tokens: int = _MAX_TOKENS, steps: bool = False
    ) -> None:
        super().__init__()
        features = sorted([*((column,) for column in shape.numbers), *shape.categories])
        to_a_token = -(-len(features) // max_tokens)
        token_of = torch.empty(shape.n_flat, dtype=torch.long)
        for position, columns in enumerate(features):
            token_of[list(columns)] = position // to_a_token
        self.register_buffer("token_of", token_of, persistent=False)
        self.n_tokens = int(token_of.max()) + 1
        self.encoding = Steps(shape.n_flat) if steps else nn.Unflatten(1, (-1, 1))
        d_encoded = Steps.d_out if steps else 1
        bound = (1.0 if steps else d_token**-0.5) * to_a_token**-0.5
        self.weight = nn.Parameter(bound * (2 * torch.rand(shape.n_flat, d_encoded, d_token) - 1))
        self.bias = nn.Parameter(bound * (2 * torch.rand(self.n_tokens, d_token) - 1))

    def forward(self, inputs: Tensor) -> Tensor:
        by_column = torch.bmm(self.encoding(inputs).transpose(0, 1), self.weight)
        tokens = self.bias[:, None].expand(-1, len(inputs), -1)
        return tokens.index_add(0, self.token_of, by_column).transpose(0, 1).contiguous()


class Sequencer(nn.Module):
    """Inputs to steps (rows, length, d_token), and which of them are real (rows, length).

    With visits, each step is a visit plus one token for all the flat inputs. A patient who has
    no visit gets that token alone.
    """

    def __init__(self, shape: Shape, *, d_token: int) -> None:
        super().__init__()
        self.shape = shape
        max_tokens = 1 if shape.n_visits else _MAX_STEPS
        self.features = FeatureTokens(shape, d_token=d_token, max_tokens=max_tokens, steps=True)
        self.visit = nn.Linear(shape.d_visit, d_token, bias=False) if shape.n_visits else None

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        shape = self.shape
        tokens = self.features(inputs[:, : shape.n_flat])
        if self.visit is None:
            return tokens, tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
        visits = inputs[:, shape.n_flat :].reshape(-1, shape.n_visits, shape.d_visit)
        real = visits[..., 0] > 0
        real[:, 0] = True
        longest = int(real.any(dim=0).nonzero().max()) + 1
        return tokens + self.visit(visits[:, :longest]), real[:, :longest]
