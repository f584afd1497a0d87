"""The linear member: multinomial logistic regression on the network's inputs."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from flame_common.data.schema import Schema
from flame_common.numerics.scores import softmax


@dataclass(frozen=True)
class Linear:
    weights: NDArray[np.float64]  # (inputs, classes)
    intercepts: NDArray[np.float64]

    @classmethod
    def parse(cls, data: bytes, schema: Schema) -> "Linear":
        n_inputs, n_classes = len(schema.input_names), len(schema.classes)
        arrays = safetensors.numpy.load(data)
        return cls(
            arrays["weights"].reshape(n_inputs, n_classes), arrays["intercepts"].reshape(n_classes)
        )

    def to_bytes(self) -> bytes:
        arrays = {"weights": self.weights, "intercepts": self.intercepts}
        return safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})

    def probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        return softmax(inputs[:, : len(self.weights)] @ self.weights + self.intercepts)
