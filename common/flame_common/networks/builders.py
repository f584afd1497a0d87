"""Each name in the catalogue, as a module."""

from collections.abc import Callable
from typing import Literal

from torch import nn

from flame_common.networks import attention, dense, selective, sequence
from flame_common.networks.base import Network
from flame_common.networks.dnn import DNN
from flame_common.networks.kelm import PlainInputs
from flame_common.networks.plugin import Plugin
from flame_common.networks.sequence import SequenceNetwork
from flame_common.networks.shape import Shape
from flame_common.networks.stepped import StepNet
from flame_common.study.network_catalogue import KELM_VARIANTS, plugins

_FUSION_WEIGHTS = (0.4, 0.6)  # of the LSTM and the Transformer


def build_module(
    model: str, shape: Shape, dropout: float, norm: Literal["layer", "batch"]
) -> Network:
    def dnn(*widths: int) -> DNN:
        return DNN(
            d_in=shape.n_flat, d_hidden=widths, d_out=shape.n_classes, norm=norm, dropout=dropout
        )

    def read_by(reader: sequence.Reader) -> SequenceNetwork:
        return SequenceNetwork(shape, [reader])

    def tabm() -> Network:
        from flame_common.networks.ensemble import TabM  # its packages import scikit-learn

        return TabM(shape, dropout=dropout)

    if model in plugins():
        return Plugin(plugins()[model], shape, dropout)
    layer = nn.LayerNorm if norm == "layer" else nn.BatchNorm1d
    builders: dict[str, Callable[[], Network]] = {
        "stepnet": lambda: StepNet(
            shape, norm=nn.BatchNorm1d if norm == "batch" else nn.Identity, dropout=dropout
        ),
        "dnn5": lambda: dnn(256, 256, 128, 128, 64),
        "dnn3": lambda: dnn(512, 256, 128),
        "resnet": lambda: dense.ResNet(shape, norm=layer, dropout=dropout),
        "autoencoder": lambda: dense.Autoencoder(shape, norm=layer, dropout=dropout),
        "deepfm": lambda: dense.DeepFM(shape, dropout=dropout),
        "tabm": tabm,
        "ft-transformer": lambda: attention.FTTransformer(shape, dropout=dropout),
        "tab-transformer": lambda: attention.TabTransformer(shape, dropout=dropout),
        "saint": lambda: attention.SAINT(shape, dropout=dropout),
        "autoint": lambda: attention.AutoInt(shape, dropout=dropout),
        "node": lambda: selective.NODE(shape, dropout=dropout),
        "tabnet": lambda: selective.TabNet(shape, norm=layer),
        "cnn1d": lambda: read_by(sequence.CNN(dropout=dropout)),
        "cnn-lstm": lambda: read_by(sequence.CNN(dropout=dropout, then=sequence.LSTM())),
        "bilstm": lambda: read_by(sequence.BiLSTM()),
        "kelm": lambda: PlainInputs(shape),
        "lstm": lambda: read_by(sequence.LSTM()),
        "transformer": lambda: read_by(sequence.Transformer(dropout=dropout)),
        "lstm-transformer": lambda: SequenceNetwork(
            shape, [sequence.LSTM(), sequence.Transformer(dropout=dropout)], _FUSION_WEIGHTS
        ),
    }
    # A KELM head takes the linear head's place only once the layers below it are trained.
    return builders[model.removeprefix("kelm-") if model in KELM_VARIANTS else model]()
