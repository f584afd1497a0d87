"""What a network's training minimises: a mean over the rows of a batch."""

import numpy as np
import torch
from torch import Tensor, nn

from flame_common.data.outcomes import ScoredOutcome
from flame_common.networks.by_hand import Floats


class CrossEntropy:
    """Its targets, as (rows, classes), hold each row's weight at its class and zero elsewhere."""

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(scores, targets)

    def with_gradient(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        targets = targets / len(scores)
        shifted = scores - scores.max(1, keepdims=True)
        odds = np.exp(shifted)
        totals, weights = odds.sum(1), targets.sum(1)
        loss = float(np.log(totals) @ weights - np.vdot(shifted, targets))
        return loss, odds * (weights / totals)[:, None] - targets

    def of_ensemble(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of k networks, from scores of shape (rows, k, outputs)."""
        return -(torch.log_softmax(scores, dim=-1).mean(dim=1) * targets).sum(dim=1).mean()

    def pooled(self, scores: Tensor) -> Tensor:
        """The scores of their mean prediction."""
        return torch.log_softmax(scores, dim=-1).logsumexp(dim=1)


class OutcomeLoss:
    """The outcome's own loss. It knows its gradient, so autograd starts from that."""

    def __init__(self, outcome: ScoredOutcome) -> None:
        self._outcome = outcome

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        loss, gradient = self.with_gradient(scores.detach().cpu().numpy(), targets.cpu().numpy())
        return ((scores - scores.detach()) * torch.from_numpy(gradient).to(scores)).sum() + loss

    def with_gradient(self, scores: Floats, targets: Floats) -> tuple[float, Floats]:
        loss = float(self._outcome.losses(scores, targets).mean())
        return loss, (self._outcome.gradients(scores, targets) / len(scores)).astype(np.float32)

    def of_ensemble(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self(scores.flatten(0, 1), targets.repeat_interleave(scores.shape[1], dim=0))

    def pooled(self, scores: Tensor) -> Tensor:
        return scores.mean(dim=1)
