"""A network that another package offers through an entry point."""

from importlib.metadata import EntryPoint

import torch
from torch import Tensor

from flame_common.errors import FlameError
from flame_common.networks.base import Network
from flame_common.networks.shape import Shape


class Plugin(Network):
    """The entry point takes `shape` and `dropout`, and returns a module from inputs to logits.

    The module gets the flat inputs, and the visits too if its `reads_visits` is true.
    """

    def __init__(self, point: EntryPoint, shape: Shape, dropout: float) -> None:
        which = f"The network '{point.name}' ({point.value})"
        try:
            module = point.load()(shape, dropout)
            d_in = shape.n_inputs if getattr(module, "reads_visits", False) else shape.n_flat
            with torch.no_grad():
                found = tuple(module.eval()(torch.ones(3, d_in)).shape)
        except Exception as error:
            raise FlameError(f"{which} failed: {error!r}. Correct or reinstall it.") from error
        if found != (3, shape.n_classes):
            raise FlameError(
                f"{which} must give a logit for each row and class, {(3, shape.n_classes)} "
                f"for three rows, but gave {found}."
            )
        if not list(module.parameters()):
            raise FlameError(f"{which} has no parameters to train.")
        super().__init__(d_in)
        self.module = module

    def logits(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.module(inputs)
        return logits
