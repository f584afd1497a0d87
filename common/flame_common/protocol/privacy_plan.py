"""How a study's ε is shared among its releases. The sites check the plan by their own accounts.

A share of the budget is in the units in which Gaussian releases add, which are 1/σ².
"""

import math
from collections import Counter

from flame_common.protocol.accounting import Release, least_noise
from flame_common.study import Study


class PrivacyPlan:
    """Training, validation and test patients differ, so each group has the whole ε to spend.

    The members have equal shares of what preprocessing has not `spent` of the training patients'.
    """

    def __init__(self, study: Study, spent: float = 0) -> None:
        self._privacy = study.privacy
        # The noise of a single release that spends all of ε: fusion's, and the test figures'.
        self.whole = least_noise(lambda noise: Counter([Release(noise)]), study.privacy)
        has_network, has_trees = study.network.model != "none", study.trees.mode == "federated"
        members = sum((has_network, has_trees, study.has_linear, study.has_additive))
        self._member_share = (1 - spent) / max(members, 1)

    def noise(self, share: float) -> float:
        """That of a release which spends this share of the budget."""
        return self.whole / math.sqrt(share)

    def member(self, rounds: int = 1) -> float:
        """That of each of so many releases, which together spend a member's share."""
        return self.noise(self._member_share / rounds)

    def sampled(self, steps: int, sample_rate: float) -> float:
        """The same for releases on a sample of the patients."""
        others = Counter([Release(self.noise(1 - self._member_share))])
        return least_noise(
            lambda noise: others + Counter({Release(noise, sample_rate): steps}), self._privacy
        )
