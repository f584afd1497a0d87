"""How a study's ε is shared among its releases. The sites check the plan by their own accounts."""

import math
from collections import Counter

from flame_common.data.schema import Schema
from flame_common.protocol.accounting import Release, least_noise
from flame_common.protocol.requests import Request
from flame_common.study import Privacy

# Shares of the training patients' budget, in the units in which Gaussian releases add (1/σ²).
_SHARES = {"survey": 0.08, "levels": 0.08, "histograms": 0.08}
_TREES_BESIDE_A_NETWORK = 0.25


class PrivacyPlan:
    """Training, validation and test patients differ, so each group has the whole ε to spend."""

    def __init__(self, privacy: Privacy) -> None:
        assert privacy.epsilon
        self._target = privacy.epsilon, privacy.delta
        # The noise of a single release that spends all of ε: fusion's, and the test figures'.
        self.whole = least_noise(lambda noise: Counter([Release(noise)]), *self._target)
        self.preprocessing = {step: self.whole / math.sqrt(s) for step, s in _SHARES.items()}

    def trees(self, rounds: int, *, beside_network: bool) -> float:
        share = _TREES_BESIDE_A_NETWORK if beside_network else 1 - sum(_SHARES.values())
        return self.whole * math.sqrt(rounds / share)

    def training(self, steps: int, sample_rate: float, *, beside_trees: bool = False) -> float:
        before = Counter(map(Release, self.preprocessing.values()))
        if beside_trees:  # all their rounds cost what one would at this noise
            before[Release(self.trees(1, beside_network=True))] += 1
        return least_noise(
            lambda noise: before + Counter({Release(noise, sample_rate): steps}), *self._target
        )


def noise_in_total(request: Request, schema: Schema, sites: int) -> float:
    """The deviation of the noise in each number of a total: every site adds its own."""
    return request.noise * request.sensitivity(schema) * math.sqrt(sites)
