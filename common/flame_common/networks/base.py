"""What the trainer needs from a network, and a flat view of its weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flame_common.networks.losses import CrossEntropy, OutcomeLoss

PREDICTION_ROWS = 512


class Network(nn.Module):
    """Maps a schema's inputs to logits of shape (rows, classes). It reads the first `d_in`."""

    # A subclass sets these two, or else overrides `features` or `logits`.
    body: nn.Module
    head: nn.Linear
    is_pretraining = False  # for a `loss` that has such a stage
    criterion: CrossEntropy | OutcomeLoss = CrossEntropy()

    def __init__(self, d_in: int) -> None:
        super().__init__()
        self.d_in = d_in

    def forward(self, inputs: Tensor) -> Tensor:
        return self.logits(inputs[:, : self.d_in])

    def logits(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(inputs))
        return logits

    def features(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.body(inputs)
        return features

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.criterion(self(inputs), targets)

    def write_gradient(
        self, inputs: Tensor, targets: Tensor, rng: np.random.Generator
    ) -> Tensor | float:
        """Overwrite each parameter's `.grad` with the gradient of the loss, and return the loss.

        `inputs` has `d_in` columns. `targets` are in the form that the `criterion` takes.
        """
        self.zero_grad(set_to_none=False)
        with torch.enable_grad():
            loss = self.loss(inputs, targets)
            torch.autograd.backward(loss)
        return loss.detach()


class FlatNetwork:
    """A network whose parameters and floating-point buffers are views of one vector.

    An optimiser step is then one operation, and a message one array. Parameters come first.
    Integer buffers (BatchNorm's counter) are not part of the vector.
    """

    def __init__(self, module: Network) -> None:
        self.module = module
        parameters = list(module.parameters())
        tensors = [*parameters, *(b for b in module.buffers() if b.is_floating_point())]
        self.vector = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        self.device = self.vector.device
        self.n_parameters = sum(parameter.numel() for parameter in parameters)
        self.parameters = self.vector[: self.n_parameters]
        self.gradient = torch.zeros_like(self.parameters)
        sizes = [tensor.numel() for tensor in tensors]
        for tensor, view in zip(tensors, self.vector.split_with_sizes(sizes), strict=True):
            tensor.data = view.view_as(tensor)
        gradients = self.gradient.split_with_sizes(sizes[: len(parameters)])
        for parameter, view in zip(parameters, gradients, strict=True):
            parameter.grad = view.view_as(parameter)

    def read(self) -> NDArray[np.float32]:
        return self.vector.cpu().numpy().copy()

    def write(self, weights: NDArray[np.float32]) -> None:
        self.vector.copy_(torch.from_numpy(weights))

    def named_arrays(self) -> dict[str, NDArray[np.generic]]:
        return {name: value.cpu().numpy() for name, value in self.module.state_dict().items()}

    def load_named_arrays(self, arrays: dict[str, NDArray[np.generic]]) -> None:
        self.module.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})

    def probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        return torch.from_numpy(self.scores(inputs)).softmax(dim=1).numpy()

    def scores(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        if not len(inputs):  # as at a site with no validation rows; not every network takes none
            return self.scores(np.zeros((1, inputs.shape[1]), np.float32))[:0]
        self.module.eval()
        with one_thread(), torch.no_grad():
            batches = torch.split(torch.from_numpy(inputs), PREDICTION_ROWS)
            logits = torch.cat([self.module(batch.to(self.device)).cpu() for batch in batches])
        return logits.double().numpy()


@contextmanager
def one_thread() -> Iterator[None]:
    """Small batches run fastest on one thread, and give the same result on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
