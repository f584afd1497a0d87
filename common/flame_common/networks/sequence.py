"""Networks that read a sequence: the KELM paper's LSTM and Transformer, BiLSTM and the CNNs.

Each reader maps steps (rows, length, d) and their mask (rows, length) to (rows, d_out).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flame_common.networks.base import Network
from flame_common.networks.layers import encoder_layers, mean_of_real
from flame_common.networks.shape import Shape
from flame_common.networks.tokens import Sequencer

D_MODEL = 128


class Reader(nn.Module):
    d_out = D_MODEL


class LSTM(Reader):
    """The hidden state at the last real step."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(D_MODEL, D_MODEL, batch_first=True)
        # Forget gates start open (Jozefowicz et al. 2015), or early steps would fade unseen.
        nn.init.constant_(self.lstm.get_parameter("bias_hh_l0")[D_MODEL : 2 * D_MODEL], 3.0)

    def forward(self, steps: Tensor, real: Tensor) -> Tensor:
        states: Tensor = self.lstm(steps)[0]
        return states[torch.arange(len(steps)), real.sum(dim=1) - 1]


class BiLSTM(Reader):
    d_out = 2 * D_MODEL

    def __init__(self) -> None:
        super().__init__()
        self.forwards, self.backwards = LSTM(), LSTM()

    def forward(self, steps: Tensor, real: Tensor) -> Tensor:
        steps_left = real.sum(dim=1, keepdim=True) - real.cumsum(dim=1)
        reversed_steps = steps.take_along_dim(steps_left[..., None], dim=1)
        return torch.cat([self.forwards(steps, real), self.backwards(reversed_steps, real)], dim=1)


class Transformer(Reader):
    """Sinusoidal positions, two encoder layers, and the mean over real steps."""

    def __init__(self, *, dropout: float) -> None:
        super().__init__()
        self.layers = encoder_layers(
            n_layers=2, d_model=D_MODEL, n_heads=4, d_hidden=2 * D_MODEL, dropout=dropout
        )

    def forward(self, steps: Tensor, real: Tensor) -> Tensor:
        rates = 10_000 ** -(torch.arange(0, D_MODEL, 2, device=steps.device) / D_MODEL)
        angles = torch.arange(steps.shape[1], device=steps.device)[:, None] * rates
        steps = steps + torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        padding = None if real.all() else ~real
        for layer in self.layers:
            steps = layer(steps, src_key_padding_mask=padding)
        return mean_of_real(steps, real)


class CNN(Reader):
    """Two convolutions along the sequence, read by `then` or else by their mean."""

    def __init__(self, *, dropout: float, then: Reader | None = None) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv1d(D_MODEL, D_MODEL, kernel_size=3, padding=1) for _ in range(2)
        )
        self.dropout, self.then = nn.Dropout(dropout), then

    def forward(self, steps: Tensor, real: Tensor) -> Tensor:
        for convolution in self.convolutions:
            steps = self.dropout(convolution((steps * real[..., None]).mT).mT.relu())
        return (self.then or mean_of_real)(steps, real)


class SequenceNetwork(Network):
    """Readers side by side on one sequence. Their features are weighted and joined."""

    def __init__(self, shape: Shape, readers: Sequence[Reader], weights: Sequence[float] = (1,)):
        super().__init__(shape.n_inputs)
        self.sequencer = Sequencer(shape, d_token=D_MODEL)
        self.readers, self.weights = nn.ModuleList(readers), weights
        self.head = nn.Linear(sum(reader.d_out for reader in readers), shape.n_classes)

    def features(self, inputs: Tensor) -> Tensor:
        steps, real = self.sequencer(inputs)
        weighted = zip(self.weights, self.readers, strict=True)
        return torch.cat([weight * reader(steps, real) for weight, reader in weighted], dim=1)
