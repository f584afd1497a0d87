"""A job is one thing to train for one seed. Every model in a comparison is made of jobs."""

from pydantic import Field

from flame_common.study import (
    AdditiveSettings,
    FusionSettings,
    LinearSettings,
    NetworkSettings,
    Settings,
    Study,
    TreeSettings,
)
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import update
from flame_server.compare.catalogue import CATALOGUES, Classical

Kind = str  # "preprocessing", "classical" or a member's name
# Files are known by their contents, and the other settings change nothing that is trained.
_IRRELEVANT = {"data", "name", "synthetic", "compare", "report", "sites_alone", "importance_rows"}


class Job(Settings):
    kind: Kind
    name: str
    study: Study
    pooled: bool = False  # whether a member trains at one site that has every row

    @property
    def classical(self) -> Classical:
        return CATALOGUES[kind_of(self.study)][self.name]

    @property
    def identity(self) -> str:
        """Equal for jobs that would train the same thing."""
        study = self.study.model_dump_json(
            exclude={**dict.fromkeys(_IRRELEVANT, True), "trees": {"reference"}},
            exclude_defaults=True,
        )
        estimator = self.name if self.kind == "classical" else ""
        return f"{self.kind} {estimator} {self.pooled} {bool(self.study.trees.reference)} {study}"


class Assignment(Settings):
    """A job as its process gets it."""

    job: Job
    parts: tuple[int, ...] = Field(repr=False)
    result: str  # the file to write
    preprocessing: str  # the result of the seed's first job


def kind_of(study: Study) -> str:
    """The outcome's, once the study has been staged."""
    return study.outcome.stated_kind or "classes"


def _only(study: Study, kind: Kind) -> Study:
    """Without the other members' settings, so that changing those repeats nothing."""
    study = resolve_defaults(study, may_pool=True)
    is_warmed = kind == "network" and study.network.warm_start_epochs
    no_trees = TreeSettings(mode="none", reference=study.trees.reference if is_warmed else None)
    penalty = study.linear.penalty if kind == "linear" else None
    is_fixed = kind in ("preprocessing", "classical")
    return update(
        study,
        network=study.network if kind == "network" else NetworkSettings(model="none"),
        trees=study.trees if kind == "trees" else no_trees,
        linear=LinearSettings(enabled=is_fixed or kind == "linear", penalty=penalty),
        additive=AdditiveSettings(enabled=kind == "additive" or None),
        fusion=FusionSettings(
            refit=study.fusion.refit or is_fixed,
            # A member of a time or a number is calibrated as it trains, and a classifier later.
            calibrate=study.fusion.calibrate or is_fixed or kind_of(study) == "classes",
        ),
    )


def job_for(kind: Kind, name: str, study: Study, *, pooled: bool = False) -> Job:
    # The study is left unchecked, so that a network that cannot be trained fails by itself.
    return Job.model_construct(kind=kind, name=name, study=_only(study, kind), pooled=pooled)
