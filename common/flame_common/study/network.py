"""Settings of the network and its training."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from flame_common.errors import suggest
from flame_common.study.base import Settings
from flame_common.study.network_catalogue import (
    RECIPES,
    ClassWeights,
    OptimiserName,
    Score,
    is_installed,
    network_names,
    recipe_of,
)

StrategyName = Literal["fedavg", "fedprox", "fednova", "scaffold"]
_DEFINED_FOR_SGD = ("fednova", "scaffold")


class Architecture(Settings):
    model: Annotated[str, StringConstraints(to_lower=True)] = "stepnet"
    """The federated network: one of those in [Networks](networks.md), or `none`."""
    norm: Literal["layer", "batch"] = "layer"
    """Normalisation after each hidden layer of a fully connected network."""
    dropout: float | None = Field(None, ge=0, le=0.95)
    """Share of units dropped in training. Unset: the model's own."""


class NetworkSettings(Architecture):
    strategy: StrategyName = "fedavg"
    """How the sites' updates are combined."""
    optimiser: OptimiserName | None = None
    """Unset: the model's own. FedNova and SCAFFOLD are defined for `sgd` alone."""
    rounds: int | None = Field(None, ge=1)
    """The most rounds to run. Unset: the model's own, and fewer for a large cohort."""
    local_epochs: int | None = Field(None, ge=1)
    """Passes over a site's rows in a round. Unset: the model's own, 1 for a large cohort."""
    batch_size: int | None = Field(None, ge=1)
    """Rows in a step. Unset: the model's own, up to 1,024 for a large cohort."""
    patience: int | None = Field(None, ge=0)
    """Stop after this many rounds with no better validation score; 0 never. Unset: 20 to 4."""
    keep: Literal["best", "last"] = "best"
    """Which round's network is kept."""
    score: Score | None = None
    """The validation score that `patience` and `keep` go by. Unset: the model's own."""
    learning_rate: float | None = Field(None, gt=0)
    """Step size. Unset: the model's own for the optimiser."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """Momentum of SGD, or Adam's β₁; it restarts each round."""
    server_momentum: float | None = Field(None, ge=0, lt=1)
    """Momentum from round to round; 0 is the strategy as published. Unset: the model's own."""
    weight_decay: float = Field(1e-4, ge=0)
    """L2 penalty."""
    clip_norm: float = Field(1.0, ge=0)
    """Largest norm of a step's gradient; 0 does not clip."""
    proximal_mu: float = Field(0.01, ge=0)
    """FedProx's μ."""
    class_weights: ClassWeights | None = None
    """Balance the loss by all sites' class counts, each site's own, or not. Unset: by the model."""
    warm_start_epochs: int | None = Field(None, ge=0)
    """Epochs on the coordinator's rows before round 1. Unset: 20 with `trees.reference`, else 0."""
    kelm_gamma: float | None = Field(None, gt=0)
    """γ of the KELM head's RBF kernel. Unset: 0.01, and 0.32 / features for `kelm` alone."""
    kelm_lambda: float | None = Field(None, ge=1e-9)
    """The KELM head's ridge penalty λ. Unset: chosen on validation rows."""
    kelm_features: int = Field(1024, ge=2, le=4096, multiple_of=2)
    """Random Fourier features that stand in for the kernel."""

    @property
    def allows_adam(self) -> bool:
        return self.strategy not in _DEFINED_FOR_SGD

    def check(self, *, private: bool) -> None:
        """Raises `ValueError` if a study cannot use these settings."""
        if self.model == "none":
            return
        if not is_installed(self.model):
            names = [*network_names(), "none"]
            hint = suggest(self.model, names) or f" Choose from {', '.join(names)}."
            raise ValueError(f"'network.model' cannot be '{self.model}'.{hint}")
        if self.optimiser == "adam" and not self.allows_adam:
            raise ValueError(
                f"network.strategy={self.strategy} works out gradients from the size of SGD's "
                "steps. Leave network.optimiser unset, or use fedavg or fedprox."
            )
        if (
            private
            and "model" in self.model_fields_set
            and not recipe_of(self.model).can_be_private
        ):
            covered = " or ".join(name for name in RECIPES if RECIPES[name].can_be_private)
            raise ValueError(
                f"privacy.epsilon cannot cover network.model={self.model}: FLAME does not bound "
                f"one patient's effect on it. Use {covered}."
            )

    @property
    def architecture(self) -> Architecture:
        """With its dropout stated, so that a model does not depend on a later default."""
        dropout = recipe_of(self.model).dropout if self.dropout is None else self.dropout
        return Architecture(model=self.model, norm=self.norm, dropout=dropout)


class TrainingSettings(NetworkSettings):
    """As the sites get them, once the model and the cohort have decided what was unset."""

    optimiser: OptimiserName
    rounds: int = Field(ge=1)
    local_epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    patience: int = Field(ge=0)
    learning_rate: float = Field(gt=0)
    score: Score = "macro_f1"
    class_weights: ClassWeights = "global"

    @property
    def pretraining_rounds(self) -> int:
        """The first of the `rounds`, in which labels are not used."""
        return min(recipe_of(self.model).pretraining_rounds, self.rounds // 3)
