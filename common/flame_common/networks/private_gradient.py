"""The clipping half of DP-SGD (Abadi et al. 2016), by Opacus. The site's gate adds the noise."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.validators import ModuleValidator

from flame_common.networks.base import FlatNetwork, one_thread

_ROWS_AT_ONCE = 512


class PrivateGradient:
    def __init__(self, network: FlatNetwork) -> None:
        # The validator refuses BatchNorm, through which one patient would move others' gradients.
        ModuleValidator.validate(network.module.train(), strict=True)
        self.network = network
        self._hooked = GradSampleModuleFastGradientClipping(
            network.module, loss_reduction="sum", max_grad_norm=1
        )

    def clipped_sum(
        self,
        inputs: NDArray[np.float32],
        labels: NDArray[np.intp],
        class_weights: Sequence[float] = (),
        *,
        by_error: bool = False,
    ) -> NDArray[np.float64]:
        """The sum of the rows' gradients, each scaled down to a norm of at most 1.

        Clipping would undo weights in the loss, so `class_weights` apply after it. It also makes
        a nearly right row pull as hard as a wrong one; `by_error` scales each by 1 − p(its class).
        """
        weights = np.ones(len(labels), np.float32)
        if class_weights:
            weights = np.array(class_weights, np.float32)[labels]
        device = self.network.device
        total = np.zeros(self.network.n_parameters)
        with one_thread(), warnings.catch_warnings(action="ignore"):  # torch's, on Opacus's hooks
            for start in range(0, len(labels), _ROWS_AT_ONCE):
                batch = slice(start, start + _ROWS_AT_ONCE)
                rows = [torch.from_numpy(a[batch]).to(device) for a in (inputs, labels, weights)]
                total += self._clipped_sum(rows, by_error).cpu().numpy()
        return total

    def _clipped_sum(self, rows: list[torch.Tensor], by_error: bool) -> torch.Tensor:
        """Ghost clipping: one backward pass finds each row's norm, a second one adds them up."""
        (inputs, labels, weights), hooked, gradient = rows, self._hooked, self.network.gradient
        losses = torch.nn.functional.cross_entropy(hooked(inputs), labels, reduction="none")
        torch.autograd.backward(losses.sum(), retain_graph=True)
        scales = hooked.get_clipping_coef() * weights
        if by_error:
            scales *= -torch.expm1(-losses.detach())
        gradient.zero_()
        # Whether the site can answer must not hinge on one patient, so a row that overflows is out.
        finite = losses.isfinite() & scales.isfinite()
        if not finite.any():
            return gradient
        if not finite.all():
            return self._clipped_sum([r[finite] for r in rows], by_error)
        hooked.disable_hooks()
        torch.autograd.backward(scales @ losses)
        hooked.enable_hooks()
        return gradient
