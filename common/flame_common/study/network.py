"""Settings of the network and its training."""

from typing import Literal

from pydantic import Field

from flame_common.study.base import Settings

StrategyName = Literal["fedavg", "fedprox", "fednova", "scaffold"]


class Architecture(Settings):
    model: Literal["dnn5", "none"] = "dnn5"
    """The federated network."""
    norm: Literal["layer", "batch"] = "layer"
    """Normalisation after each hidden layer."""
    dropout: float = Field(0.15, ge=0, le=0.95)
    """Dropout after each hidden layer."""


class NetworkSettings(Architecture):
    strategy: StrategyName = "fedavg"
    """How the sites' updates are combined."""
    rounds: int | None = Field(None, ge=1)
    """The most rounds to run. Unset: 100, and fewer for a large cohort."""
    local_epochs: int | None = Field(None, ge=1)
    """Passes over a site's training rows in a round. Unset: 3, down to 1 for a large cohort."""
    batch_size: int | None = Field(None, ge=1)
    """Rows in a step. Unset: 32, up to 1,024 for a large cohort."""
    patience: int | None = Field(None, ge=0)
    """Stop after this many rounds with no better validation score; 0 never. Unset: 20 to 4."""
    keep: Literal["best", "last"] = "best"
    """Which round's network is kept."""
    learning_rate: float | None = Field(None, gt=0)
    """Step size. Unset: 0.01."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Momentum of SGD; it restarts each round."""
    server_momentum: float | None = Field(None, ge=0, lt=1)
    """Momentum from round to round; 0 is the strategy as published. Unset: 0.8, SCAFFOLD 0."""
    weight_decay: float = Field(1e-4, ge=0)
    """L2 penalty."""
    clip_norm: float = Field(1.0, ge=0)
    """Largest norm of a step's gradient; 0 does not clip."""
    proximal_mu: float = Field(0.01, ge=0)
    """FedProx's μ."""
    class_weights: Literal["global", "site", "none"] = "global"
    """Balance the loss by the federation's class counts, by each site's own, or not at all."""
    warm_start_epochs: int | None = Field(None, ge=0)
    """Epochs on the coordinator's rows before round 1. Unset: 20 with `trees.reference`, else 0."""

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))


class TrainingSettings(NetworkSettings):
    """As the sites get them, once the model and the cohort have decided what was unset."""

    rounds: int = Field(ge=1)
    local_epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    patience: int = Field(ge=0)
    learning_rate: float = Field(gt=0)
