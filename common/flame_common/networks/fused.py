"""The DNN's hidden layer by hand, with all between two products fused into one Numba kernel.

Importing this takes a fifth of a second, and a few seconds the first time, so only training does.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from flame_common.networks.by_hand import Dropout, Floats, Weights

_ZERO = np.float32(0)  # a plain 0 would widen the arithmetic to float64


class NormalisedLayer:
    """Linear, layer normalisation, ReLU and dropout."""

    def __init__(self, linear: Any, norm: Any, dropout: Dropout) -> None:
        self.weight, self._bias = Weights(linear.weight), Weights(linear.bias)
        self._gain, self._shift = Weights(norm.weight), Weights(norm.bias)
        self._eps, self._dropout = np.float32(norm.eps), dropout

    def forward(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        self._inputs, self._normalised = inputs, self.weight.values @ inputs
        self._outputs = np.empty_like(self._normalised)
        self._moments = np.zeros((4, inputs.shape[1]), np.float32)
        _normalise(self._normalised, self._bias.values, self._eps, self._moments)
        _activate(
            self._normalised,
            self._gain.values,
            self._shift.values,
            self._dropout.draw(self._outputs.shape, rng),
            self._dropout.dropped,
            self._dropout.scale,
            self._outputs,
        )
        return self._outputs

    def write_gradient(self, delta: Floats) -> None:
        """`delta`, the gradient at the last outputs, becomes that at the weights' product."""
        _differentiate(
            delta,
            self._outputs,
            self._normalised,
            self._gain.values,
            self._dropout.scale,
            self._moments,
            self._gain.gradient,
            self._shift.gradient,
            self._bias.gradient,
        )
        np.matmul(delta, self._inputs.T, out=self.weight.gradient)


def _kernel(function: Callable[..., None]) -> Any:
    """Sums may be reordered, which lets them be vectorised, but NaN must still spread."""
    options: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written, as in a hardened service
        return numba.njit(**options)(function)


@_kernel
def _normalise(values: Floats, bias: Floats, eps: np.float32, moments: Floats) -> None:
    """Add the bias and standardise each row, in place. `moments[1]` gets the inverse deviations."""
    units, rows = values.shape
    share = np.float32(1 / units)
    for unit in range(units):
        offset = bias[unit]
        for row in range(rows):
            moments[0, row] += (values[unit, row] + offset) * share
    for unit in range(units):
        offset = bias[unit]
        for row in range(rows):
            centred = values[unit, row] + offset - moments[0, row]
            values[unit, row] = centred
            moments[1, row] += centred * centred
    for row in range(rows):
        moments[1, row] = 1 / np.sqrt(moments[1, row] * share + eps)
    for unit in range(units):
        for row in range(rows):
            values[unit, row] *= moments[1, row]


@_kernel
def _activate(
    normalised: Floats,
    gains: Floats,
    shifts: Floats,
    draws: NDArray[np.uint8],
    dropped: int,
    scale: np.float32,
    outputs: Floats,
) -> None:
    for unit in range(normalised.shape[0]):
        gain, shift = gains[unit] * scale, shifts[unit] * scale
        for row in range(normalised.shape[1]):
            value = normalised[unit, row] * gain + shift
            outputs[unit, row] = _ZERO if (value < _ZERO) | (draws[unit, row] < dropped) else value


@_kernel
def _differentiate(
    delta: Floats,
    outputs: Floats,
    normalised: Floats,
    gains: Floats,
    scale: np.float32,
    moments: Floats,
    gain_gradient: Floats,
    shift_gradient: Floats,
    bias_gradient: Floats,
) -> None:
    units, rows = delta.shape
    share = np.float32(1 / units)
    for unit in range(units):
        gain, of_gain, of_shift = gains[unit], _ZERO, _ZERO
        for row in range(rows):
            # A dropped unit's output is zero, so ReLU's gradient also does the mask's work.
            slope = delta[unit, row] * (scale if outputs[unit, row] > _ZERO else _ZERO)
            of_gain += slope * normalised[unit, row]
            of_shift += slope
            delta[unit, row] = slope * gain
        gain_gradient[unit], shift_gradient[unit] = of_gain, of_shift
        for row in range(rows):
            moments[2, row] += delta[unit, row]
            moments[3, row] += delta[unit, row] * normalised[unit, row]
    for unit in range(units):
        of_bias = _ZERO
        for row in range(rows):
            common = (moments[2, row] + moments[3, row] * normalised[unit, row]) * share
            slope = (delta[unit, row] - common) * moments[1, row]
            delta[unit, row] = slope
            of_bias += slope
        bias_gradient[unit] = of_bias
