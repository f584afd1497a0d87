"""SGD and Adam on one flat vector. Both start afresh each round, so a site keeps no state.

They call the kernels behind `torch.optim`'s `fused=True`, whose bookkeeping costs a twentieth of a
step and whose first use imports torch's compiler.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from flame_common.study.network import TrainingSettings

Step = Callable[[Tensor | None], None]  # takes what to divide the gradient by


def sgd(weights: Tensor, gradient: Tensor, settings: TrainingSettings) -> Step:
    velocity = [torch.zeros_like(weights)] if settings.momentum else []

    def step(divisor: Tensor | None) -> None:
        torch._fused_sgd_(
            [weights],
            [gradient],
            velocity,
            grad_scale=divisor,
            lr=settings.learning_rate,
            momentum=settings.momentum,
            weight_decay=settings.weight_decay,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )

    return step


def adam(weights: Tensor, gradient: Tensor, settings: TrainingSettings) -> Step:
    mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
    steps = weights.new_zeros(())

    def step(divisor: Tensor | None) -> None:
        torch._fused_adam_(
            [weights],
            [gradient],
            [mean],
            [square],
            [],
            [steps.add_(1)],
            grad_scale=divisor,
            lr=settings.learning_rate,
            beta1=settings.momentum,
            beta2=0.999,
            weight_decay=settings.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    return step


def with_plain_steps(step: Step, parameter: Tensor, rate: float) -> Step:
    """`step`, except that this one of the parameters moves by `rate` times its own gradient."""
    gradient = parameter.grad
    assert gradient is not None

    def mixed_step(divisor: Tensor | None) -> None:
        moved = parameter - rate * (gradient if divisor is None else gradient / divisor)
        step(divisor)
        parameter.copy_(moved)

    return mixed_step


OPTIMISERS = {"sgd": sgd, "adam": adam}
