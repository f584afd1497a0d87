"""The networks that `network.model` can name, and how each is best trained. It needs no torch."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

PLUGIN_GROUP = "flame.networks"
MAX_THRESHOLDS = 7  # that a network with learnt cut-offs places on one input
OptimiserName = Literal["sgd", "adam"]
ClassWeights = Literal["global", "site", "none"]
Score = Literal["macro_f1", "loss"]


@dataclass(frozen=True)
class Recipe:
    """A network's defaults for a cohort of a few thousand rows."""

    optimiser: OptimiserName = "adam"
    adam_rate: float = 1e-3
    sgd_rate: float = 0.02
    server_momentum: float = 0.8
    batch_size: int = 64
    local_epochs: int = 1
    rounds: int = 50
    patience: int = 12
    dropout: float = 0.1
    class_weights: ClassWeights = "global"
    score: Score = "macro_f1"
    pretraining_rounds: int = 0
    can_be_private: bool = False  # whether Opacus can clip each row's gradient
    reads_visits: bool = False


_DNN = Recipe(
    optimiser="sgd",
    sgd_rate=0.01,
    batch_size=32,
    local_epochs=3,
    rounds=100,
    patience=20,
    dropout=0.15,
    can_be_private=True,
)
KELM_VARIANTS = (
    "kelm-lstm-transformer",
    "lstm-transformer",
    "kelm-transformer",
    "kelm-lstm",
    "transformer",
    "lstm",
    "kelm",
)
RECIPES = {
    "stepnet": Recipe(
        optimiser="sgd",
        adam_rate=3e-3,
        sgd_rate=0.1,
        server_momentum=0.5,
        rounds=30,
        patience=6,
        class_weights="none",
        score="loss",
    ),
    "dnn5": _DNN,
    "dnn3": _DNN,
    "resnet": replace(_DNN, can_be_private=False),
    "autoencoder": replace(_DNN, can_be_private=False, pretraining_rounds=10),
    "deepfm": Recipe(),
    "tabm": Recipe(adam_rate=2e-3, sgd_rate=0.1),
    "ft-transformer": Recipe(adam_rate=3e-4, sgd_rate=0.01),
    "tab-transformer": Recipe(),
    "saint": Recipe(),
    "autoint": Recipe(adam_rate=3e-3, sgd_rate=0.05),
    "node": Recipe(adam_rate=0.03, sgd_rate=2.0, dropout=0.0),
    "tabnet": Recipe(adam_rate=0.01, sgd_rate=0.05, local_epochs=3, patience=20),
    "cnn1d": Recipe(adam_rate=2e-3, sgd_rate=0.05, reads_visits=True),
    "cnn-lstm": Recipe(reads_visits=True),
    "bilstm": Recipe(reads_visits=True),
    **{name: Recipe(reads_visits=name != "kelm") for name in KELM_VARIANTS},
}


@cache
def plugins() -> dict[str, EntryPoint]:
    """The networks that other installed packages offer. None can replace a built-in one."""
    found = {point.name.casefold(): point for point in entry_points(group=PLUGIN_GROUP)}
    return {name: found[name] for name in sorted(found.keys() - {*RECIPES, "none"})}


def network_names() -> list[str]:
    return [*RECIPES, *plugins()]


def is_installed(model: str) -> bool:
    return model in RECIPES or model in plugins()


def recipe_of(model: str) -> Recipe:
    """A plug-in is offered the visits, and decides for itself."""
    return RECIPES.get(model, Recipe(reads_visits=model in plugins()))


def has_kelm_head(model: str) -> bool:
    return model in KELM_VARIANTS and model.startswith("kelm")
