"""Networks that pick a few features at a time, as trees do: NODE and TabNet."""

import torch
from entmax import entmax15, sparsemax
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.layers import Norm
from flame_common.networks.shape import Shape


def entmoid(scores: Tensor) -> Tensor:
    """The first of entmax15([score, 0]), in closed form."""
    quarter = scores.clamp(-2, 2) / 4
    return (quarter + (0.5 - quarter.square()).sqrt()).square()


class _ObliviousTrees(nn.Module):
    """(rows, d_in) to (rows, n_trees, d_out). Each level of a tree has one soft split."""

    def __init__(self, sample: Tensor, *, n_trees: int, depth: int, d_out: int) -> None:
        super().__init__()
        self.choices = nn.Parameter(torch.rand(n_trees, depth, sample.shape[1]))
        self.leaves = nn.Parameter(torch.randn(n_trees, 2**depth, d_out))
        self.other_work = 100 * n_trees * 2**depth  # finding how much of a row reaches each leaf
        # Each split starts at one sampled row, and is soft enough that every row has a gradient.
        values = self._chosen(sample).detach()
        thresholds = values.take_along_dim(torch.randint(len(sample), (1, n_trees, depth)), dim=0)
        self.thresholds = nn.Parameter(thresholds[0])
        self.log_scales = nn.Parameter((values - thresholds).abs().amax(dim=0).log())

    def _chosen(self, inputs: Tensor) -> Tensor:
        return torch.einsum("ri,tdi->rtd", inputs, entmax15(self.choices, dim=-1))

    def forward(self, inputs: Tensor) -> Tensor:
        right = entmoid((self._chosen(inputs) - self.thresholds) / self.log_scales.exp())
        reach = right.new_ones(len(self.leaves), 1, len(inputs))
        for share in right.permute(2, 1, 0).contiguous()[:, :, None]:
            reach = torch.cat([reach * (1 - share), reach * share], dim=1)
        return (reach.mT @ self.leaves).transpose(0, 1)


class NODE(Network):
    """Popov et al. (2020): layers of soft oblivious trees, each reading all the layers before.

    They place the first splits on a batch of real rows. We use standard normal ones.
    """

    def __init__(self, shape: Shape, *, dropout: float, n_trees: int = 64) -> None:
        super().__init__(shape.n_flat)
        self.n_classes, self.dropout = shape.n_classes, nn.Dropout(dropout)
        self.layers, sample = nn.ModuleList(), torch.randn(256, shape.n_flat)
        for _ in range(2):
            trees = _ObliviousTrees(sample, n_trees=n_trees, depth=6, d_out=shape.n_classes + 1)
            sample = torch.cat([sample, trees(sample).detach().flatten(1)], dim=1)
            self.layers.append(trees)

    def logits(self, inputs: Tensor) -> Tensor:
        outputs = []
        for trees in self.layers:
            outputs.append(trees(self.dropout(inputs)))
            inputs = torch.cat([inputs, outputs[-1].flatten(1)], dim=1)
        return torch.cat(outputs, dim=1)[..., : self.n_classes].mean(dim=1)


class _FeatureTransformer(nn.Module):
    """Two gated layers whose weights all steps share, then two of this step's own."""

    def __init__(self, width: int, norm: Norm) -> None:
        super().__init__()
        self.own = nn.ModuleList(nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(norm(2 * width) for _ in range(4))

    def forward(self, hidden: Tensor, shared: nn.ModuleList) -> Tensor:
        for depth, (linear, norm) in enumerate(zip([*shared, *self.own], self.norms, strict=True)):
            gated = nn.functional.glu(norm(linear(hidden)))
            hidden = (hidden + gated) * 0.5**0.5 if depth else gated
        return hidden


class TabNet(Network):
    """Arik and Pfister (2021): each step masks the inputs, and adds its part to the decision.

    Theirs has `norm` = BatchNorm.
    """

    relaxation = 1.5  # at 1, a feature that one step has used is closed to the later ones
    sparsity = 1e-3

    def __init__(self, shape: Shape, *, norm: Norm, d_step: int = 16, n_steps: int = 3) -> None:
        super().__init__(shape.n_flat)
        width = 2 * d_step  # half for the decision, and half for the next mask
        self.shared = nn.ModuleList(
            nn.Linear(d_in, 2 * width, bias=False) for d_in in (shape.n_flat, width)
        )
        self.first = _FeatureTransformer(width, norm)
        self.steps = nn.ModuleList(_FeatureTransformer(width, norm) for _ in range(n_steps))
        self.attention = nn.ModuleList(
            nn.Sequential(nn.Linear(d_step, shape.n_flat, bias=False), norm(shape.n_flat))
            for _ in range(n_steps)
        )
        self.head = nn.Linear(d_step, shape.n_classes)

    def _decide(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The summed decisions, and the masks as (step, row, input)."""
        _, guide = self.first(inputs, self.shared).chunk(2, dim=1)
        prior, decisions, masks = torch.ones_like(inputs), [], []
        for attend, step in zip(self.attention, self.steps, strict=True):
            masks.append(sparsemax(prior * attend(guide), dim=-1))
            prior = prior * (self.relaxation - masks[-1])
            decision, guide = step(masks[-1] * inputs, self.shared).chunk(2, dim=1)
            decisions.append(decision.relu())
        return torch.stack(decisions).sum(dim=0), torch.stack(masks)

    def features(self, inputs: Tensor) -> Tensor:
        return self._decide(inputs)[0]

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        decision, masks = self._decide(inputs)
        entropy = -(masks * (masks + 1e-10).log()).sum(dim=-1).mean()
        return self.criterion(self.head(decision), targets) + self.sparsity * entropy
