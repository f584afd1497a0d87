"""Settings of the trees, the linear member and the fusion."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from flame_common.study.base import Settings


class TreeSettings(Settings):
    mode: Literal["central", "federated", "none"] | None = None
    """`central` trains LightGBM at the coordinator. Unset: `central` if it can have rows."""
    reference: Path | None = None
    """The coordinator's own table. Without one, a simulation pools the sites' training rows."""
    rounds: int = Field(300, ge=1)
    """Boosting rounds."""
    learning_rate: float = Field(0.05, gt=0)
    """Shrinkage of each tree."""
    leaves: int = Field(63, ge=2, le=4096)
    """The most leaves in a tree."""
    feature_fraction: float = Field(1.0, gt=0, le=1)
    """Share of the features that each tree may use."""


class LinearSettings(Settings):
    enabled: bool = False
    """Reserved for a logistic-regression member; only `false` is accepted."""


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
    """Keep the best single member unless fusing beats it by more than validation noise."""
