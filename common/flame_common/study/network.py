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
    rounds: int = Field(100, ge=1)
    """The most rounds to run."""
    local_epochs: int = Field(3, ge=1)
    """Passes over a site's training rows in a round."""
    batch_size: int = Field(32, ge=1)
    """Rows in a step."""
    patience: int = Field(30, ge=0)
    """Stop after this many rounds with no better validation score; 0 never stops early."""
    keep: Literal["best", "last"] = "best"
    """Which round's network is kept."""
    learning_rate: float = Field(0.01, gt=0)
    """Step size of SGD."""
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
