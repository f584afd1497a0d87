"""The kernel ELM (Huang et al. 2012), on random Fourier features (Rahimi and Recht 2007).

An exact kernel model would keep every training patient's features. With m frequencies drawn from
N(0, 2γ), φ(a)·φ(b)/m estimates exp(−γ‖a − b‖²), and the ridge solve needs only sums over rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flame_common.data.outcomes.base import ScoredOutcome, Targets
from flame_common.networks.base import PREDICTION_ROWS, FlatNetwork, Network, one_thread
from flame_common.networks.shape import Shape

Floats = NDArray[np.float64]


class PlainInputs(Network):
    """What the KELM alone sits on: its features are the inputs."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape.n_flat)
        self.head = nn.Linear(shape.n_flat, shape.n_classes)

    def features(self, inputs: Tensor) -> Tensor:
        return inputs


class KernelHead(nn.Linear):
    """A linear layer on φ(features). Its weights hold the calibration too, so it gives logits."""

    frequencies: Tensor

    def __init__(self, frequencies: Tensor, n_classes: int) -> None:
        super().__init__(2 * frequencies.shape[1], n_classes)
        self.register_buffer("frequencies", frequencies)

    def reset_parameters(self) -> None:
        """They are solved for, or loaded."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(_fourier(input, self.frequencies))


def with_kernel_head(network: FlatNetwork, frequencies: NDArray[Any]) -> FlatNetwork:
    """Replace the linear head, leaving the new one's weights to be set. `network` is used up."""
    module = network.module
    if frequencies.ndim != 2 or len(frequencies) != module.head.in_features:
        raise RuntimeError("The frequencies do not fit the features.")
    module.head = KernelHead(torch.tensor(frequencies), module.head.out_features)
    return FlatNetwork(module.to(network.device))


def draw_frequencies(d_in: int, n_features: int, gamma: float, seed: int) -> NDArray[np.float32]:
    draws = np.random.default_rng([seed, n_features]).standard_normal((d_in, n_features // 2))
    return np.asarray(np.sqrt(2 * gamma) * draws, np.float32)


def _fourier(features: Tensor, frequencies: Tensor) -> Tensor:
    angles = features @ frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def _batches(
    network: FlatNetwork, frequencies: NDArray[np.float32], inputs: NDArray[np.float32]
) -> Iterator[tuple[slice, Tensor]]:
    """Some rows and their φ. Double precision, since a small λ magnifies any rounding."""
    module, omega = network.module.eval(), torch.tensor(frequencies).double()
    with one_thread(), torch.no_grad():
        for start in range(0, len(inputs), PREDICTION_ROWS):
            rows = slice(start, start + PREDICTION_ROWS)
            batch = torch.from_numpy(inputs[rows, : module.d_in]).to(network.device)
            yield rows, _fourier(module.features(batch).cpu().double(), omega)


def moments(
    network: FlatNetwork,
    frequencies: NDArray[np.float32],
    inputs: NDArray[np.float32],
    responses: Floats,
    weights: Floats,
) -> dict[str, Floats]:
    """The sums of weighted least squares. Classes' responses are one-hot."""
    size = 2 * frequencies.shape[1]
    gram, products = (
        torch.zeros(size, size).double(),
        torch.zeros(size, responses.shape[1]).double(),
    )
    for rows, phi in _batches(network, frequencies, inputs):
        weighted = phi.T * torch.tensor(weights[rows])
        gram.addmm_(weighted, phi)
        products.addmm_(weighted, torch.tensor(responses[rows]))
    return {"gram": gram.numpy()[np.triu_indices(size)], "moments": products.numpy()}


def newton_step(outcome: ScoredOutcome, targets: Targets) -> tuple[Floats, Floats]:
    """The responses and weights of a step from scores of zero. Neither a weight, nor its product
    with a response, is beyond 1."""
    zeros = np.zeros((len(targets), outcome.n_scores))
    weights = outcome.curvatures(zeros, targets).mean(axis=1) / outcome.max_curvature
    return -outcome.gradients(zeros, targets) / weights[:, None], weights


def solve(gram: Floats, moments: Floats, lambdas: Floats, noise: float = 0) -> Floats:
    """β = (ΦᵀWΦ + λ·m·I)⁻¹·ΦᵀWY for each λ, as (λ, feature, class), from one decomposition.

    `noise` in each entry gives eigenvalues up to 2·noise·√size, so smaller ones are raised to it.
    """
    size = len(moments)
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = gram
    with one_thread():
        values, vectors = torch.linalg.eigh(torch.from_numpy(upper), UPLO="U")
        floor = 2 * noise * size**0.5
        ridged = values.clamp(min=floor) + torch.from_numpy(lambdas)[:, None] * (size // 2)
        return np.asarray(vectors @ (vectors.T @ torch.from_numpy(moments) / ridged[..., None]))


def log_losses(
    network: FlatNetwork,
    frequencies: NDArray[np.float32],
    inputs: NDArray[np.float32],
    labels: NDArray[np.intp],
    solutions: Floats,
    slopes: Floats,
    most: float,
) -> Floats:
    """The total loss of softmax(slope·φβ), as (solution, slope, class), each row's up to `most`."""
    total = np.zeros((len(solutions), len(slopes), solutions.shape[2]))
    betas, scales = torch.tensor(solutions), torch.tensor(slopes)[:, None, None]
    for rows, phi in _batches(network, frequencies, inputs):
        targets = torch.eye(solutions.shape[2]).double()[labels[rows]]
        logits = (phi @ betas)[:, None] * scales
        total -= (logits.log_softmax(dim=-1).clamp(min=-most) * targets).sum(dim=2).numpy()
    return total


def candidate_scores(
    network: FlatNetwork,
    frequencies: NDArray[np.float32],
    inputs: NDArray[np.float32],
    solutions: Floats,
) -> Floats:
    """φβ, as (solution, row, score)."""
    scores = np.empty((len(solutions), len(inputs), solutions.shape[2]))
    for rows, phi in _batches(network, frequencies, inputs):
        scores[:, rows] = (phi @ torch.tensor(solutions)).numpy()
    return scores
