"""Each name in the catalogue, as a module."""

from collections.abc import Callable
from typing import Literal

from flame_common.network_catalogue import KELM_VARIANTS
from flame_common.networks import sequence
from flame_common.networks.base import Network
from flame_common.networks.dnn import DNN
from flame_common.networks.kelm import PlainInputs
from flame_common.networks.sequence import SequenceNetwork
from flame_common.networks.shape import Shape

_FUSION_WEIGHTS = (0.4, 0.6)  # of the LSTM and the Transformer


def build_module(
    model: str, shape: Shape, dropout: float, norm: Literal["layer", "batch"]
) -> Network:
    def dnn(*widths: int) -> DNN:
        return DNN(
            d_in=shape.n_flat, d_hidden=widths, d_out=shape.n_classes, norm=norm, dropout=dropout
        )

    builders: dict[str, Callable[[], Network]] = {
        "dnn5": lambda: dnn(256, 256, 128, 128, 64),
        "kelm": lambda: PlainInputs(shape),
        "lstm": lambda: SequenceNetwork(shape, [sequence.LSTM()]),
        "transformer": lambda: SequenceNetwork(shape, [sequence.Transformer(dropout=dropout)]),
        "lstm-transformer": lambda: SequenceNetwork(
            shape, [sequence.LSTM(), sequence.Transformer(dropout=dropout)], _FUSION_WEIGHTS
        ),
    }
    # A KELM head takes the linear head's place only once the layers below it are trained.
    return builders[model.removeprefix("kelm-") if model in KELM_VARIANTS else model]()
