"""The FLAME paper's fully connected network."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from flame_common.networks.base import Network

_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default
_relu_backward = torch.ops.aten.threshold_backward.default
_NORM_EPS = 1e-5
_EVERY_GRADIENT = (True, True, True)


class DNN(Network):
    """Linear, normalisation, ReLU and dropout for each hidden width, then a linear head."""

    def __init__(
        self,
        *,
        d_in: int,
        d_hidden: Sequence[int],
        d_out: int,
        norm: Literal["layer", "batch"],
        dropout: float,
    ) -> None:
        super().__init__(d_in)
        normalisation = nn.LayerNorm if norm == "layer" else nn.BatchNorm1d
        self.linears = nn.ModuleList(nn.Linear(*shape) for shape in pairwise([d_in, *d_hidden]))
        self.norms = nn.ModuleList(normalisation(width, eps=_NORM_EPS) for width in d_hidden)
        self.head = nn.Linear(d_hidden[-1], d_out)
        self.d_hidden = list(d_hidden)
        self.norm = norm
        self.dropout = dropout
        self._dropped_bytes = round(dropout * 256)
        self._kept_scale = 256 / (256 - self._dropped_bytes)

    def logits(self, inputs: Tensor) -> Tensor:
        hidden = inputs
        for linear, norm in zip(self.linears, self.norms, strict=True):
            hidden = nn.functional.dropout(norm(linear(hidden)).relu(), self.dropout, self.training)
        logits: Tensor = self.head(hidden)
        return logits

    def write_gradient(self, inputs: Tensor, targets: Tensor, rng: np.random.Generator) -> Tensor:
        if self.norm != "layer":
            return super().write_gradient(inputs, targets, rng)
        with torch.inference_mode():
            return self._backpropagate(inputs, targets, rng)

    def _backpropagate(self, inputs: Tensor, targets: Tensor, rng: np.random.Generator) -> Tensor:
        """By hand: at clinical batch sizes, autograd costs as much as the algebra."""
        *layers, head = self._views
        hidden, tape = inputs, []
        for layer, mask in zip(layers, self.dropout_masks(inputs, rng), strict=True):
            summed = torch.addmm(layer.bias, hidden, layer.weight_t)
            output, mean, inverse_sd = torch.native_layer_norm(
                summed, layer.shape, layer.gain, layer.shift, _NORM_EPS
            )
            tape.append((layer, hidden, summed, mean, inverse_sd, output))
            hidden = output.relu_().mul_(mask)

        scores = torch.addmm(head.bias, hidden, head.weight_t)
        loss, delta = self.criterion.with_gradient(scores, targets)
        head.write_linear_gradient(delta, hidden)

        above = head
        norm_gradients: list[Tensor] = []
        for layer, below, summed, mean, inverse_sd, output in reversed(tape):
            # A dropped unit's output is zero, so ReLU's gradient also does the mask's work. Only
            # the mask's scale is left, and the product takes that; β = 0 ignores its first term.
            delta = torch.addmm(output, delta, above.weight, beta=0, alpha=self._kept_scale)
            delta, *of_norm = _layer_norm_backward(
                _relu_backward(delta, output, 0),
                summed,
                layer.shape,
                mean,
                inverse_sd,
                layer.gain,
                layer.shift,
                _EVERY_GRADIENT,
            )
            norm_gradients[:0] = of_norm
            layer.write_linear_gradient(delta, below)
            above = layer
        torch._foreach_copy_(self._norm_gradients, norm_gradients)
        return loss

    @cached_property
    def _norm_gradients(self) -> list[Any]:
        return [parameter.grad for parameter in self.norms.parameters()]

    def dropout_masks(self, inputs: Tensor, rng: np.random.Generator) -> list[Tensor]:
        """Scaled masks from one random byte a unit, some twenty times faster than torch's own."""
        rows, units = len(inputs), len(inputs) * sum(self.d_hidden)
        draws = rng.bit_generator.random_raw(units // 8 + 1).view(np.uint8)[:units]
        scaled = (draws >= self._dropped_bytes).astype(np.float32)
        scaled *= self._kept_scale
        masks = torch.from_numpy(scaled).to(inputs.device)
        return [m.view(rows, -1) for m in masks.split_with_sizes([rows * d for d in self.d_hidden])]

    @cached_property
    def _views(self) -> list["_LayerViews"]:
        return [*map(_LayerViews, self.linears, self.norms), _LayerViews(self.head)]


class _LayerViews:
    """A layer's tensors, looked up once: `nn.Module` attribute access is slow."""

    def __init__(self, linear: Any, norm: Any = None) -> None:
        self.weight, self.weight_gradient = linear.weight.data, linear.weight.grad
        self.bias, self.bias_gradient = linear.bias.data, linear.bias.grad
        self.weight_t = self.weight.t()
        self.shape = [len(self.bias)]
        if norm:
            self.gain, self.shift = norm.weight.data, norm.bias.data

    def write_linear_gradient(self, delta: Tensor, inputs: Tensor) -> None:
        torch.mm(delta.t(), inputs, out=self.weight_gradient)
        torch.sum(delta, 0, out=self.bias_gradient)
