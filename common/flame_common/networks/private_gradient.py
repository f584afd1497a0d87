"""The clipping half of DP-SGD (Abadi et al. 2016), by Opacus. The site's gate adds the noise."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.validators import ModuleValidator

from flame_common.networks.base import FlatNetwork, one_thread

CLIP_NORM = 1.0
_ROWS_AT_ONCE = 512


class PrivateGradient:
    def __init__(self, network: FlatNetwork) -> None:
        # The validator refuses BatchNorm, through which one patient would move others' gradients.
        ModuleValidator.validate(network.module.train(), strict=True)
        self.network = network
        self._hooked = GradSampleModuleFastGradientClipping(
            network.module, loss_reduction="sum", max_grad_norm=CLIP_NORM
        )

    def clipped_sum(
        self, inputs: NDArray[np.float32], labels: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """The sum of the rows' gradients, each scaled down to a norm of at most `CLIP_NORM`."""
        total = np.zeros(self.network.n_parameters)
        with one_thread(), warnings.catch_warnings(action="ignore"):  # torch's, on Opacus's hooks
            for start in range(0, len(labels), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                total += self._clipped_sum(inputs[rows], labels[rows]).cpu().numpy()
        return total

    def _clipped_sum(self, inputs: NDArray[np.float32], labels: NDArray[np.intp]) -> torch.Tensor:
        """Ghost clipping: one backward pass finds each row's norm, a second one adds them up."""
        network, hooked = self.network, self._hooked
        logits = hooked(torch.from_numpy(inputs).to(network.device))
        targets = torch.from_numpy(labels).to(network.device)
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        torch.autograd.backward(losses.sum(), retain_graph=True)
        scales = hooked.get_clipping_coef()
        network.gradient.zero_()
        # Whether the site can answer must not hinge on one patient, so a row that overflows is out.
        if not (sound := (losses.isfinite() & scales.isfinite()).cpu().numpy()).all():
            return (
                self._clipped_sum(inputs[sound], labels[sound]) if sound.any() else network.gradient
            )
        hooked.disable_hooks()
        torch.autograd.backward(scales @ losses)
        hooked.enable_hooks()
        return network.gradient
