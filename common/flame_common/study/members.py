"""Settings of the trees, the linear and additive members, and the fusion."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flame_common.study.base import File, Settings

MAX_DEPTH = 10


class TreeSettings(Settings):
    mode: Literal["central", "federated", "none"] | None = None
    """Unset: `federated`; `central` with `trees.reference`; `none` under ε."""
    reference: File | None = None
    """The coordinator's own table, for `central`. Without it a simulation pools training rows."""
    rounds: int = Field(300, ge=1)
    """The most boosting rounds."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """Shrinkage of each step. Unset: 0.12; 0.08 under ε; 0.05 for `central`."""
    feature_fraction: float | None = Field(None, gt=0, le=1)
    """Share of the inputs that a level (`central`: a tree) may use. Unset: 0.7; `central` 1."""
    leaves: int = Field(63, ge=2, le=4096)
    """For `central`, the most leaves in a tree."""
    depth: int | None = Field(None, ge=1, le=MAX_DEPTH)
    """For `federated`, the most levels in a tree. Unset: 3 to 5, by the cohort's size."""
    patience: int = Field(12, ge=0)
    """For `federated`, stop after so many rounds with no 0.1% fall in the loss; 0 never does."""
    class_weights: Literal["none", "balanced"] = "none"
    """For `federated`, whether each class weighs the same in the loss."""


class LinearSettings(Settings):
    enabled: bool | None = None
    """Add a logistic regression to the members. Unset: yes, unless there is an ε."""
    penalty: float | None = Field(None, gt=0)
    """Its L2 penalty, which is scikit-learn's 1/C. Unset: chosen on validation rows."""


class AdditiveSettings(Settings):
    enabled: bool | None = None
    """Add a smooth additive model. Unset: beside all three other members, or alone under ε."""


class FusionSettings(Settings):
    population: int = Field(60, ge=2)
    """Individuals in a generation."""
    generations: int = Field(80, ge=1)
    """Generations of the genetic algorithm."""
    tournament: int = Field(3, ge=1)
    """Individuals that compete to be a parent."""
    mutation_rate: float = Field(0.2, ge=0, le=1)
    """Chance that a gene mutates."""
    mutation_sigma: float = Field(0.1, ge=0)
    """Standard deviation of a mutation."""
    elites: int = Field(2, ge=0)
    """Best individuals carried over unchanged."""
    guard: bool = True
    """Weigh the members by Brier score, which is far less noisy than the paper's macro-F1."""
    calibrate: bool = True
    """Calibrate each member's probabilities on validation rows."""
    objective: Literal["macro_f1", "balanced_accuracy", "accuracy"] = "macro_f1"
    """What the classes' decision weights aim at; `accuracy` predicts the likeliest class."""
    costs: dict[str, dict[str, Annotated[float, Field(ge=0)]]] = Field({})
    """Aim at the least cost instead: with `{AD: {CN: 5}}` calling AD CN costs 5, other errors 1."""
    recall: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field({})
    """A recall that a class must reach on held-out rows, as in `{AD: 0.9}`."""
    refit: bool = True
    """Once the weights are chosen, train the federated members on the validation rows too."""

    @model_validator(mode="after")
    def _check_recall(self) -> Self:
        if len(self.recall) > 1:
            raise ValueError("fusion.recall can name one class. Use fusion.costs for several.")
        return self
