"""DP-SGD across the sites (Abadi et al. 2016): each round is one step on everyone's sample.

With a single local step the four strategies are the same algorithm. More local steps would need
each site's own size, and would let a small site's noise carry it far from the others.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from flame_common.computations.private import Gradient
from flame_common.data.background import background
from flame_common.members.base import Arrays, Round, Task
from flame_common.members.network.strategies.fedavg import FedAvg
from flame_common.networks.base import FlatNetwork
from flame_common.numerics.scores import log_of, softmax
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.shared_noise import spread
from flame_common.protocol.sums import Totals
from flame_common.study.network import TrainingSettings
from flame_common.study.private import DP_SGD_MOMENTUM

_SYNTHETIC_ROWS, _RECENTRING_STEPS = 2048, 200
_LARGEST_STEP = 0.5
_NOISE_IN_A_WEIGHT = 0.05  # about the size of an initial weight
_QUIET_STEP = 0.1  # where the noise allows this step, clipping's bias costs more than noise does
_AVERAGING = 0.9  # the kept network is a running average of the steps', which cancels noise


class DpSgd(FedAvg):
    """Nothing is selected on validation rows, so training spends none of their budget."""

    def __init__(
        self, task: Task, plan: PrivacyPlan, settings: TrainingSettings, n_parameters: int
    ) -> None:
        super().__init__(settings, task.class_counts(), n_parameters)
        study, counts = task.study, np.array(task.class_counts(), np.float64)
        self.validates, self._schema, self._shares = False, task.schema, counts / counts.sum()
        self._rate = min(1.0, (study.privacy.batch_size or math.inf) / counts.sum())
        self._sampled = self._rate * counts.sum()
        self._noise = plan.sampled(settings.rounds, self._rate)
        # The step shrinks with the noise that all steps together would leave in a weight.
        in_all = self._noise * spread(task.setup, task.sites) * math.sqrt(settings.rounds)
        in_a_weight = in_all / self._sampled
        self._step = min(_LARGEST_STEP, _NOISE_IN_A_WEIGHT * (1 - DP_SGD_MOMENTUM) / in_a_weight)
        self._is_quiet = bool(self._step >= _QUIET_STEP)
        # Little noise leaves true probabilities, which are balanced afterwards at no cost. Much
        # noise leaves little but the boundary, which must then be in the right place to begin with.
        even = np.ones_like(counts)
        balance = even if settings.class_weights == "none" else counts.min() / counts
        self._weights_during = even if self._is_quiet else balance
        self._weights_after = balance / self._weights_during

    @property
    def description(self) -> str:
        return (
            f"DP-SGD: {self.settings.rounds} steps, each on {self._rate:.0%} of patients, with "
            f"a noise multiplier of {self._noise:.2f}."
        )

    def initial_state(self, weights: NDArray[np.float32]) -> Arrays:
        return {"weights": weights, "average": weights, "velocity": np.zeros_like(weights)}

    def training_request(self, number: int, state: Arrays, *, validate: bool) -> SumRequest:
        return Gradient(
            architecture=self.settings.architecture,
            round=number,
            sample_rate=self._rate,
            class_weights=tuple(self._weights_during),
            by_error=self._is_quiet,
            noise=self._noise,
            arrays={"weights": state["weights"]},
        )

    def apply(self, number: int, state: Arrays, totals: Totals) -> tuple[Arrays, Round]:
        gradient = totals["gradient"] / self._sampled
        velocity = (DP_SGD_MOMENTUM * state["velocity"] + gradient).astype(np.float32)
        weights = state["weights"] - np.float32(self._step) * velocity
        kept = min(_AVERAGING, (number - 1) / (number + 4))
        average = kept * state["average"] + (1 - kept) * weights
        state = {"weights": weights, "average": average, "velocity": velocity}
        return state, Round("network", number, saves=True)

    def finish(self, network: FlatNetwork, state: Arrays) -> None:
        network.write(state["average"])
        bias = network.module.head.bias.data
        shift = np.log(self._weights_after) if self._is_quiet else self._recentring(network)
        bias += torch.tensor(shift, dtype=bias.dtype, device=bias.device)

    def _recentring(self, network: FlatNetwork) -> NDArray[np.float64]:
        """Heavy noise can tilt every prediction to one class. Synthetic patients, which cost no
        budget, show the shift that gives each class its share again."""
        rows = background(self._schema, _SYNTHETIC_ROWS)
        inputs = self._schema.network_inputs(rows, "The synthetic rows")
        unweighted = log_of(network.probabilities(inputs)) - np.log(self._weights_during)
        shift = np.zeros(len(self._shares))
        for _ in range(_RECENTRING_STEPS):
            shift += log_of(self._shares) - log_of(softmax(unweighted + shift).mean(axis=0))
        return shift
