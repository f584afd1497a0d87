"""FedNova (Wang et al. 2020)."""

import numpy as np
from numpy.typing import NDArray

from flame_common.members.base import Arrays
from flame_common.members.network.strategies.fedavg import FedAvg
from flame_common.protocol.sums import Totals


class FedNova(FedAvg):
    """w ← w + τ_eff·Σ pᵢ·Δᵢ/aᵢ with τ_eff = Σ pᵢ·aᵢ, where aᵢ is the momentum-aware step weight.

    Sites send Δᵢ/(η·aᵢ): it has a gradient's size however many steps they took, which suits a
    fixed-point sum.
    """

    def step(self, state: Arrays, totals: Totals, share: float) -> NDArray[np.float64]:
        stride = self.settings.learning_rate * totals["step_weight"] / share
        return totals["update"] * float(stride / share)
