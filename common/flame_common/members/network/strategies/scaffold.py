"""SCAFFOLD (Karimireddy et al. 2020)."""

import numpy as np
from numpy.typing import NDArray

from flame_common.members.base import Arrays
from flame_common.members.network.strategies.fedavg import FedAvg
from flame_common.protocol.sums import Totals


class Scaffold(FedAvg):
    """FedAvg's step, and c ← c + Σ pᵢ·(cᵢ⁺ − c). Sites descend along g − cᵢ + c.

    With every site present that is the paper's c + Σ pᵢ·(cᵢ⁺ − cᵢ). When one is lost for good,
    the paper's form would keep its last variate in c for ever; this one forgets it.
    """

    def initial_state(self, weights: NDArray[np.float32]) -> Arrays:
        variate = np.zeros(self.n_parameters, np.float32)
        return {**super().initial_state(weights), "variate": variate}

    def step(self, state: Arrays, totals: Totals, share: float) -> NDArray[np.float64]:
        state["variate"] += totals["variate_update"] / share
        return super().step(state, totals, share)
