"""The one local trainer: minibatch SGD or Adam, with clipping and an optional drift term."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from flame_common.data.outcomes.base import Targets
from flame_common.networks.base import FlatNetwork, one_thread
from flame_common.networks.losses import CrossEntropy
from flame_common.networks.optimisers import OPTIMISERS, Step, with_plain_steps
from flame_common.networks.tokens import Steps
from flame_common.numerics.scores import balanced_weights
from flame_common.study.network import TrainingSettings

_THRESHOLD_PACE = 10  # times Adam's rate


@dataclass(frozen=True)
class LocalTraining:
    loss: float  # mean over steps
    step_weight: float


def step_weight(steps: int, momentum: float) -> float:
    """How many learning rates the weights move in `steps` under a constant unit gradient.

    This is ‖a‖₁ of Wang et al. (2020), section 5; without momentum it is the number of steps.
    """
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)


def train(
    network: FlatNetwork,
    inputs: NDArray[np.float32],
    targets: Targets,
    class_counts: Sequence[int],
    settings: TrainingSettings,
    *,
    epochs: int,
    rng: np.random.Generator,
    pretraining: bool = False,
    proximal_mu: float = 0.0,
    correction: NDArray[np.float32] | None = None,
) -> LocalTraining:
    """Train in place. `class_counts` are those of the whole federation's training rows.

    `proximal_mu` adds μ/2·‖w − w₀‖² to the loss. `correction` is added to each gradient after
    clipping, so that a site can recover its own mean gradient from how far it moved.
    """
    device, weights, gradient = network.device, network.parameters, network.gradient
    rows = torch.from_numpy(inputs[:, : network.module.d_in]).to(device)
    if isinstance(network.module.criterion, CrossEntropy):
        targets = np.diag(_class_weights(settings, targets, class_counts))[targets]
    wanted = torch.from_numpy(targets.astype(np.float32)).to(device)
    pull = proximal_mu * weights if proximal_mu else None
    drift = None if correction is None else torch.from_numpy(correction).to(device)
    step = _optimiser(network, settings)
    batch_sizes = _batch_sizes(len(targets), settings.batch_size)
    _set_training_mode(network.module, min(batch_sizes))
    network.module.is_pretraining = pretraining

    total_loss: Tensor | float = 0.0
    gpus = [device] if device.type == "cuda" else []
    with (
        one_thread(),
        _blas().limit(limits=1),
        np.errstate(all="ignore"),  # the caller reports divergence
        torch.no_grad(),
        torch.random.fork_rng(gpus),
    ):
        _seed_torch(device, int(rng.integers(2**63)))
        for _ in range(epochs):
            order = torch.from_numpy(rng.permutation(len(targets))).to(device)
            batches = (
                t.index_select(0, order).split_with_sizes(batch_sizes) for t in (rows, wanted)
            )
            for batch_rows, batch_targets in zip(*batches, strict=True):
                total_loss += network.module.write_gradient(batch_rows, batch_targets, rng)
                if pull is not None:
                    gradient.add_(weights, alpha=proximal_mu).sub_(pull)
                excess = _excess_norm(gradient, settings.clip_norm)
                if drift is not None:
                    torch.addcdiv(drift, gradient, excess, out=gradient)
                step(excess if drift is None else None)
    steps = epochs * len(batch_sizes)
    return LocalTraining(float(total_loss) / steps, step_weight(steps, settings.momentum))


def _optimiser(network: FlatNetwork, settings: TrainingSettings) -> Step:
    """A threshold's gradient is large for the rare row on its wrong side, and small otherwise.

    Adam makes those alike, and thresholds then drift from their places. So they take plain steps.
    """
    step = OPTIMISERS[settings.optimiser](network.parameters, network.gradient, settings)
    if settings.optimiser == "adam":
        for layer in network.module.modules():
            if isinstance(layer, Steps):
                step = with_plain_steps(
                    step, layer.shifts, _THRESHOLD_PACE * settings.learning_rate
                )
    return step


@cache
def _blas() -> ThreadpoolController:
    """NumPy's. Finding it takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")


def _class_weights(
    settings: TrainingSettings, labels: NDArray[np.intp], class_counts: Sequence[int]
) -> NDArray[np.float64]:
    if settings.class_weights == "none":
        return np.ones(len(class_counts))
    own_counts = np.bincount(labels, minlength=len(class_counts))
    counts = own_counts if settings.class_weights == "site" else class_counts
    return balanced_weights(np.array(counts, np.float64))


def _seed_torch(device: torch.device, seed: int) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def _excess_norm(gradient: Tensor, clip_norm: float) -> Tensor:
    """What to divide the gradient by. It stays a tensor, so a GPU never waits for the host."""
    if not clip_norm:
        return gradient.new_ones(())
    return gradient.dot(gradient).sqrt_().div_(clip_norm).clamp_(min=1)


def _batch_sizes(rows: int, batch_size: int) -> list[int]:
    """A last row on its own joins the batch before it: BatchNorm cannot train on one row."""
    full, rest = divmod(rows, batch_size)
    sizes = [batch_size] * full
    if rest == 1 and sizes:
        sizes[-1] += 1
    elif rest:
        sizes.append(rest)
    return sizes


def _set_training_mode(module: nn.Module, smallest_batch: int) -> None:
    module.train()
    if smallest_batch == 1:
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.eval()
