"""Every setting of a study, with its default. docs/reference/settings.md is written from this."""

from typing import Literal, Self

from pydantic import Field, model_validator

from flame_common.study.base import Paths, Settings, Texts
from flame_common.study.cohort import (
    MAX_CLASSES,
    CohortSettings,
    Preprocessing,
    Privacy,
    Split,
    TableFormat,
)
from flame_common.study.compare import CompareSettings
from flame_common.study.members import (
    AdditiveSettings,
    FusionSettings,
    LinearSettings,
    TreeSettings,
)
from flame_common.study.network import Architecture, NetworkSettings, StrategyName
from flame_common.study.report import ReportSettings

__all__ = [
    "MAX_CLASSES",
    "MAX_SITES",
    "AdditiveSettings",
    "Architecture",
    "CohortSettings",
    "FederationSettings",
    "FusionSettings",
    "LinearSettings",
    "NetworkSettings",
    "Partition",
    "Preprocessing",
    "Privacy",
    "Settings",
    "Split",
    "StrategyName",
    "Study",
    "TableFormat",
    "Texts",
    "TreeSettings",
]

MAX_SITES = 500


class Partition(Settings):
    method: Literal["dirichlet", "iid"] = "dirichlet"
    """How one table is dealt to sites. A time to event takes `iid` unless `partition` is set."""
    alpha: float = Field(0.5, gt=0)
    """Dirichlet α; smaller values give the sites less alike class mixes."""


class FederationSettings(Settings):
    timeout: float = Field(600, gt=0, le=1e6)
    """Seconds to wait for a site's reply."""
    quorum: int | None = Field(None, ge=1)
    """The fewest sites to start or go on with. Unset: all to start, a majority to go on."""
    wait: float = Field(60, ge=0)
    """Seconds to wait for the other sites at the start, once a quorum is there."""

    def to_go_on(self, sites: int) -> int:
        return self.quorum or sites // 2 + 1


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
    additive: AdditiveSettings = AdditiveSettings()
    fusion: FusionSettings = FusionSettings()
    sites_alone: bool = True
    """Have each site train by itself too, to learn whether joining paid."""
    importance_rows: int | None = Field(None, ge=0)
    """Training rows explained for feature importance; 0 for none. Unset: up to 300, by the cost."""
    report: ReportSettings = ReportSettings()
    compare: CompareSettings = CompareSettings()
    federation: FederationSettings = FederationSettings()
    format_version: Literal[1] = 1
    """Version of the study file's format."""

    @property
    def cohort(self) -> CohortSettings:
        return CohortSettings(**self.model_dump(include=set(CohortSettings.model_fields)))

    @property
    def is_dealt(self) -> bool:
        """Whether the sites are random shares of one table, and so no real hospitals."""
        return len(self.data) == 1 and not self.site_column

    @property
    def has_linear(self) -> bool:
        return not self.privacy.epsilon if self.linear.enabled is None else self.linear.enabled

    @property
    def has_additive(self) -> bool:
        if self.privacy.epsilon or self.additive.enabled is not None:
            return bool(self.additive.enabled)
        is_federated = self.trees.mode in (None, "federated") and not self.trees.reference
        return is_federated and self.has_linear and self.network.model != "none"

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        self.network.check(private=bool(self.privacy.epsilon))
        may_be_additive = self.additive.enabled or (
            self.privacy.epsilon and self.additive.enabled is None
        )
        if self.network.model == self.trees.mode == "none" and not (
            self.has_linear or may_be_additive
        ):
            raise ValueError(
                "network.model and trees.mode are both none, and there is no linear member. "
                "Keep at least one."
            )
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
