"""TabM: many networks in one."""

import rtdl_num_embeddings
import tabm
import torch
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.shape import Shape


class TabM(Network):
    """Gorishniy et al. (2025), from their packages: k networks that share most of their weights.

    Numbers get piecewise-linear embeddings. The bins are a normal distribution's quantiles, not
    the cohort's, so that the network can be built from the schema alone.
    """

    def __init__(
        self, shape: Shape, *, dropout: float, k: int = 32, d_block: int = 256, d_number: int = 12
    ) -> None:
        super().__init__(shape.n_flat)
        self.numbers, self.levels = shape.numbers, shape.levels
        edges = torch.special.ndtri(torch.linspace(0.005, 0.995, 17))
        self.embeddings = (
            rtdl_num_embeddings.PiecewiseLinearEmbeddings(
                [edges] * len(self.numbers), d_number, activation=False, version="B"
            )
            if self.numbers
            else nn.Identity()
        )
        widths = [d_number] * len(self.numbers) + [len(levels) for levels in shape.categories]
        backbone = tabm.make_tabm_backbone(
            d_in=sum(widths),
            n_blocks=2,
            d_block=d_block,
            dropout=dropout,
            k=k,
            arch_type="tabm",
            start_scaling_init="normal",
            start_scaling_init_chunks=widths,
        )
        self.ensemble = nn.Sequential(
            tabm.EnsembleView(k=k), backbone, tabm.LinearEnsemble(d_block, shape.n_classes, k=k)
        )

    def _scores(self, inputs: Tensor) -> Tensor:
        """As (rows, k, classes)."""
        embedded = [self.embeddings(inputs[:, self.numbers]).flatten(1), inputs[:, self.levels]]
        return torch.as_tensor(self.ensemble(torch.cat(embedded, dim=1)))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.criterion.pooled(self._scores(inputs))

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Each of the k learns on its own; only predictions are averaged."""
        return self.criterion.of_ensemble(self._scores(inputs), targets)
