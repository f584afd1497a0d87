"""Every setting of a study, with its default. docs/settings.md is generated from this file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from flame_common.tables import value_key

MAX_SITES = 500
MAX_CLASSES = 50

StrategyName = Literal["fedavg", "fedprox", "fednova", "scaffold"]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float | Path) else value


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_listed)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Split(Settings):
    test: float = Field(0.2, ge=0, lt=1)
    """Fraction of patients kept for the final figures; 0 keeps no test rows."""
    validation: float = Field(0.2, ge=0, lt=1)
    """Fraction of the other patients that choose the best round and the fusion weights."""
    column: str | None = None
    """A predefined split: 1, yes or test marks test rows; 0, no or train the others."""


class Partition(Settings):
    method: Literal["dirichlet", "iid"] = "dirichlet"
    """How a simulation deals one table to its sites."""
    alpha: float = Field(0.5, gt=0)
    """Dirichlet α; smaller values give the sites less alike class mixes."""


class Preprocessing(Settings):
    max_levels: int = Field(64, ge=1, le=1000)
    """The most levels kept for a category, commonest first."""
    drop_first_level: bool = False
    """Leave each category's first level out of its one-hot columns."""
    impute_for_trees: bool = False
    """Fill gaps for the trees too. Otherwise they learn which way a gap goes."""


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


class FederationSettings(Settings):
    timeout: float = Field(600, gt=0, le=1e6)
    """Seconds to wait for a site's reply."""
    quorum: int | None = Field(None, ge=1)
    """The fewest sites to start or go on with. Unset: all to start, a majority to go on."""
    wait: float = Field(60, ge=0)
    """Seconds to wait for the other sites at the start, once a quorum is there."""

    def to_go_on(self, sites: int) -> int:
        return self.quorum or sites // 2 + 1


class Privacy(Settings):
    secure_aggregation: bool = True
    """Mask every sum, so that the coordinator sees only totals."""
    epsilon: float | None = Field(None, ge=0.1, le=100)
    """Patient-level differential privacy for all that the run releases. Unset: none."""
    delta: float = Field(1e-6, ge=1e-12, le=0.01)
    """The δ that goes with `privacy.epsilon`."""
    batch_size: int = Field(4096, ge=1)
    """With `privacy.epsilon`, the patients in a round's sample, over all sites."""


class TableFormat(Settings):
    sheet: str | None = None
    """The sheet of a workbook."""
    columns: Texts = ()
    """Column names for a file with no header."""
    missing: Texts = ()
    """Missing-value codes beyond the usual ones, such as -4."""


class CohortSettings(TableFormat):
    """What a site needs to turn its table into the study's rows."""

    name: str = "study"
    """The study's name."""
    target: str = ""
    """The column to predict."""
    id: str | None = None
    """The patient id. Unset: a column named like one."""
    ignore: Texts = ()
    """Columns to leave out."""
    features: Texts = ()
    """Use only these columns. Unset: every usable column."""
    categorical: Texts = ()
    """Columns to treat as categories although they hold numbers."""
    classes: Texts | dict[str, Texts] = ()
    """The class order, or a mapping from each class to the labels that it stands for."""
    site_column: str | None = None
    """In a simulation, the column that says which hospital a row belongs to."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seed of splits, initial weights and batches."""
    split: Split = Split()
    privacy: Privacy = Privacy()

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        groups = self.classes.values() if isinstance(self.classes, dict) else ()
        for labels in (list(self.classes), [label for group in groups for label in group]):
            keys = [value_key(label) for label in labels]
            for index, key in enumerate(keys):
                if key in keys[:index]:
                    raise ValueError(f"`classes` lists '{labels[index]}' twice.")
        if len(self.classes) > MAX_CLASSES:
            raise ValueError(f"`classes` lists more than the {MAX_CLASSES} that a study can have.")
        return self


class Study(CohortSettings):
    data: Paths = ()
    """In a simulation, one table to deal out, or a table for each hospital."""
    synthetic: bool = False
    """Mark the figures as coming from synthetic data."""
    sites: int | None = Field(None, ge=1, le=MAX_SITES)
    """How many hospitals one table is dealt to. Unset: 5."""
    partition: Partition = Partition()
    preprocessing: Preprocessing = Preprocessing()
    network: NetworkSettings = NetworkSettings()
    trees: TreeSettings = TreeSettings()
    linear: LinearSettings = LinearSettings()
    fusion: FusionSettings = FusionSettings()
    federation: FederationSettings = FederationSettings()
    format_version: Literal[1] = 1
    """Version of the study file's format."""

    @property
    def cohort(self) -> CohortSettings:
        return CohortSettings(**self.model_dump(include=set(CohortSettings.model_fields)))

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.trees.mode == "federated":
            raise ValueError("This version has no federated trees. Set trees.mode=central or none.")
        if self.linear.enabled:
            raise ValueError("This version has no linear member. Set linear.enabled=false.")
        if self.network.model == "none" and self.trees.mode == "none":
            raise ValueError("network.model and trees.mode are both none. Keep at least one.")
        if self.privacy.epsilon and self.network.norm == "batch":
            raise ValueError(
                "privacy.epsilon cannot cover BatchNorm, which mixes patients' gradients. "
                "Set network.norm=layer."
            )
        if self.sites and self.site_column:
            raise ValueError("Give either sites or site_column, not both.")
        if len(self.data) > 1 and (self.site_column or self.sites not in (None, len(self.data))):
            raise ValueError("Several files are one hospital each. Drop sites and site_column.")
        return self
