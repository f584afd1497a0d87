"""What a network's training minimises: a mean over the rows of a batch."""

import numpy as np
import torch
from torch import Tensor, nn

from flame_common.data.outcomes import ScoredOutcome


class CrossEntropy:
    """Its targets, as (rows, classes), hold each row's weight at its class and zero elsewhere."""

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(scores, targets)

    def with_gradient(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities, targets = scores.log_softmax(1), targets / len(scores)
        loss = -log_probabilities.view(-1).dot(targets.view(-1))
        return loss, log_probabilities.exp_().mul_(targets.sum(1, keepdim=True)).sub_(targets)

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
        loss, gradient = self.with_gradient(scores.detach(), targets)
        return loss + ((scores - scores.detach()) * gradient).sum()

    def with_gradient(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        given = scores.cpu().numpy(), targets.cpu().numpy()
        with np.errstate(all="ignore"):  # the trainer's caller reports divergence
            loss, gradient = self._outcome.losses(*given).mean(), self._outcome.gradients(*given)
        return scores.new_tensor(loss), torch.from_numpy(gradient / len(scores)).to(scores)

    def of_ensemble(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self(scores.flatten(0, 1), targets.repeat_interleave(scores.shape[1], dim=0))

    def pooled(self, scores: Tensor) -> Tensor:
        return scores.mean(dim=1)
