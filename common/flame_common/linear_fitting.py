"""Fitting the linear member by L-BFGS, as a function of any way to get sums."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from flame_common.linear import Linear
from flame_common.requests import Ask, FeatureSum, Setup, require_shape
from flame_common.schema import Schema
from flame_common.sums import Summand, Totals, exact

Floats = NDArray[np.float64]
_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_USUAL_PENALTY = 10.0  # where no validation rows can choose
_SEARCH_SUMS, _FINAL_SUMS = 25, 60


class LinearLoss(FeatureSum):
    """Log losses and gradients of several linear models.

    `weights` is (inputs and then the intercept, models, classes).
    """

    discloses = "gradients of the linear member"
    message_type = "train"

    def check(self, schema: Schema) -> None:
        n_inputs, n_classes = len(schema.input_names), len(schema.classes)
        require_shape(self.arrays["weights"], "f", n_inputs + 1, None, n_classes)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = self.arrays["weights"].shape
        return {
            "rows": exact(),
            "loss": exact(shape[1:2]),
            "validation_loss": exact(shape[1:2]),
            "gradient": exact(shape),
        }


def search_penalty(
    ask: Ask, setup: Setup, class_counts: Sequence[int], penalty: float | None
) -> tuple[Linear, float]:
    """Fit every candidate penalty in the same round trips, and keep the best on validation rows."""
    penalties = (penalty,) if penalty else _PENALTIES
    start = np.zeros((len(setup.inputs.input_names) + 1, len(penalties), len(class_counts)))
    prior = np.log(np.maximum(class_counts, 0.5))
    start[-1] = prior - prior.mean()
    weights, losses = _minimise(ask, start, penalties, sum(class_counts), _SEARCH_SUMS, refit=False)
    best = int(losses.argmin() if losses.any() or penalty else penalties.index(_USUAL_PENALTY))
    return Linear(weights[:-1, best], weights[-1, best]), penalties[best]


def converge(
    ask: Ask,
    setup: Setup,
    linear: Linear,
    penalty: float,
    class_counts: Sequence[int],
    *,
    refit: bool,
) -> Linear:
    """Odds ratios need the optimum itself, which predictions come close to much sooner."""
    start = np.vstack([linear.weights, linear.intercepts])[:, None]
    weights, _ = _minimise(ask, start, (penalty,), sum(class_counts), _FINAL_SUMS, refit=refit)
    return Linear(weights[:-1, 0], weights[-1, 0])


def _minimise(
    ask: Ask, start: Floats, penalties: Sequence[float], rows: int, most_sums: int, *, refit: bool
) -> tuple[Floats, Floats]:
    """The summed log loss plus penalty/2·‖weights‖², as in scikit-learn with C = 1/penalty.

    Returns the weights and their validation losses.
    """
    from scipy.optimize import minimize  # slow to import

    strength = np.zeros(start.shape)
    # With two classes each holds half of the usual single vector of weights.
    strength[:-1] = np.array(penalties)[:, None] * (2 if start.shape[2] == 2 else 1)
    unit = (strength + rows / 10) ** -0.5  # evens out the models' curvatures
    seen: list[tuple[float, Floats, Floats]] = []
    first_rows = 0.0

    @lru_cache(maxsize=8)
    def sums_at(weights: bytes) -> Totals:
        """A stalled search comes back to a point, which sites do not sum again over fewer sites."""
        arrays = {"weights": np.frombuffer(weights, np.float32).reshape(start.shape)}
        return ask(LinearLoss(refit=refit, arrays=arrays))

    def objective(scaled: Floats) -> tuple[float, Floats]:
        nonlocal first_rows
        weights = scaled.reshape(start.shape) * unit
        totals = sums_at(weights.astype(np.float32).tobytes())
        # A site that drops out must not look like a fall in the loss.
        first_rows = first_rows or float(totals["rows"])
        stretch = first_rows / max(float(totals["rows"]), 1)
        loss = stretch * totals["loss"].sum() + (strength * weights**2).sum() / 2
        seen[:] = [min([*seen, (loss, weights, totals["validation_loss"])], key=lambda s: s[0])]
        return loss, ((stretch * totals["gradient"] + strength * weights) * unit).ravel()

    options = {"maxfun": most_sums, "maxls": 4, "maxcor": 20, "ftol": 1e-7, "gtol": 1e-3}
    minimize(objective, (start / unit).ravel(), jac=True, method="L-BFGS-B", options=options)
    return seen[0][1:]
