"""Parts for gradients written by hand in NumPy, for a network on the CPU.

At clinical batch sizes, autograd and torch's dispatch cost more than the algebra. Activations are
(units, rows), for which BLAS need not rearrange the weights.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # float32


class Weights:
    """A parameter of a `FlatNetwork` and its gradient, as arrays that share their memory."""

    def __init__(self, parameter: Any) -> None:
        self.values: Floats = parameter.detach().numpy()
        self.gradient: Floats = parameter.grad.numpy()


class Dense:
    def __init__(self, linear: Any) -> None:
        self.weight, self.bias = Weights(linear.weight), Weights(linear.bias)

    def forward(self, inputs: Floats) -> Floats:
        self._inputs = inputs
        outputs = self.weight.values @ inputs
        outputs += self.bias.values[:, None]
        return outputs

    def backward(self, delta: Floats) -> Floats:
        """From the gradient at the last outputs, write the layer's and return the inputs'."""
        np.matmul(delta, self._inputs.T, out=self.weight.gradient)
        np.einsum("ur->u", delta, out=self.bias.gradient)
        return self.weight.values.T @ delta


class Dropout:
    """A unit is dropped if its random byte is under `dropped`, and else multiplied by `scale`."""

    def __init__(self, share: float) -> None:
        self.dropped = round(share * 256)
        self.scale = np.float32(256 / (256 - self.dropped))

    @staticmethod
    def draw(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.uint8]:
        size = math.prod(shape)
        return rng.bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size].reshape(shape)
