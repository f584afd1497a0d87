"""The linear member: a generalised linear model on the network's inputs."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from flame_common.data.schema import Schema
from flame_common.numerics.scores import softmax


@dataclass(frozen=True)
class Linear:
    weights: NDArray[np.float64]  # (inputs, scores)
    intercepts: NDArray[np.float64]

    @classmethod
    def parse(cls, data: bytes, schema: Schema) -> "Linear":
        n_inputs, n_scores = len(schema.input_names), schema.outcome.n_scores
        arrays = safetensors.numpy.load(data)
        return cls(
            arrays["weights"].reshape(n_inputs, n_scores), arrays["intercepts"].reshape(n_scores)
        )

    def to_bytes(self) -> bytes:
        arrays = {"weights": self.weights, "intercepts": self.intercepts}
        return safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})

    def probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        return softmax(self.scores(inputs))

    def scores(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        return inputs[:, : len(self.weights)] @ self.weights + self.intercepts
