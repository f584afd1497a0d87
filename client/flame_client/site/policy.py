"""A hospital's own rules. The coordinator can neither read nor change the file."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from flame_common.data.cohort import Cohort
from flame_common.data.columns import NEVER_FEATURES, Kind
from flame_common.data.histories.trends import source_column
from flame_common.data.mapping import SiteMapping
from flame_common.errors import suggest
from flame_common.protocol.kit import POLICY, default_min_sites, federation_size
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.shared_noise import is_shared
from flame_common.study import CohortSettings, Settings, Texts
from flame_common.study.file import read_settings, update, validate
from flame_common.tables.keys import column_key, fold
from flame_common.tables.system_headers import unnumbered


@lru_cache(maxsize=4)
def _folded(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(fold, names))


def _identifying(cohort: Cohort) -> set[str]:
    names = [name for name, kind in cohort.kinds.items() if kind in NEVER_FEATURES]
    return {column_key(name) for name in (*names, cohort.id_column) if name}


def names_classes(study: CohortSettings) -> bool:
    """Whether a site names its common classes by exact counts, which an ε rules out."""
    has_classes = study.outcome.stated_kind in (None, "classes")
    return has_classes and not (study.classes or study.privacy.epsilon)


class Policy(Settings):
    format_version: Literal[1] = 1
    """Version of the policy file's format."""
    min_sites: int = Field(3, ge=1)
    """The fewest sites in any sum that this one joins."""
    min_patients: int = Field(5, ge=1)
    """The fewest patients over all sites behind a class, a level, a flag or a number's limit."""
    min_cohort: int = Field(10, ge=1)
    """The fewest patients with which this site takes part, counted after a study's rules."""
    allow_include: bool = True
    """Join studies that choose their patients by `include` rules."""
    min_difference: int = Field(5, ge=1)
    """The fewest patients here by which two studies' cohorts may differ through their rules."""
    forbidden_columns: Texts = ()
    """Columns that never take part. Not even their names leave."""
    allowed_studies: Texts | None = None
    """Names of the studies that this site joins. Unset: any."""
    approval: bool = False
    """Answer nothing of a study until `flame-client approve` has consented to it."""
    require_masking: bool = True
    """Refuse a study that switches secure aggregation off."""
    min_cell_noise: float = Field(0.5, ge=0)
    """The least `privacy.cell_noise` of a study that this site joins."""
    release_metrics: bool = False
    """Tell the coordinator how the model did on this site's own test rows."""
    allow_site_folds: bool = False
    """Join studies that leave each hospital out in turn, which shows this site's own noisy sums."""
    epsilon_budget: float | None = Field(None, ge=0)
    """The most ε that all studies together may spend. If set, a study without ε is refused."""
    max_delta: float = Field(1e-5, gt=0, lt=1)
    """The largest δ that a study may state."""
    allow_shared_noise: bool = False
    """Join studies with `privacy.noise=shared`, whose ε relies on the other sites' noise."""

    @classmethod
    def read(cls, kit: Path, file: Path | None = None) -> "Policy":
        """The policy in `file`, or else the kit's, or else the defaults."""
        path = file or kit / POLICY
        policy = validate(cls, read_settings(path), str(path)) if file or path.exists() else cls()
        if "min_sites" in policy.model_fields_set:
            return policy
        return update(policy, min_sites=default_min_sites(federation_size(kit)))

    def under(self, mapping: SiteMapping) -> "Policy":
        """A forbidden column stays forbidden when the mapping gives it the study's name."""
        aliases = mapping.dictionary.aliases(self.forbids) if mapping.dictionary else ()
        own = update(self, forbidden_columns=(*self.forbidden_columns, *aliases))
        renamed = (name for local, name in mapping.renamed.items() if own.forbids(local))
        return update(own, forbidden_columns=(*own.forbidden_columns, *renamed))

    def summary(self) -> str:
        rules = [
            f"sums of at least {self.min_sites} sites",
            "masked" if self.require_masking else "masked or not",
            f"labels shared by at least {self.min_patients} patients at two or more sites",
        ]
        if not self.allow_include:
            rules.append("no inclusion rules")
        if self.approval:
            rules.append("each study waits for approval")
        if self.release_metrics:
            rules.append("this site's own test figures are released")
        if self.allow_site_folds:
            rules.append("a study may leave this site out in turn")
        if self.forbidden_columns:
            rules.append(f"never {', '.join(self.forbidden_columns)}")
        if self.allowed_studies is not None:
            rules.append(f"only the studies [{', '.join(self.allowed_studies)}]")
        if self.epsilon_budget is not None:
            rules.append(f"a budget of ε = {self.epsilon_budget:g}")
        if self.allow_shared_noise:
            rules.append("noise may be shared with other sites")
        return "; ".join(rules)

    def forbids(self, column: str) -> bool:
        names = {fold(column), fold(unnumbered(column))}
        return not names.isdisjoint(_folded(self.forbidden_columns))

    def check_study(self, study: CohortSettings) -> None:
        allowed = self.allowed_studies
        if allowed is not None and fold(study.name) not in map(fold, allowed):
            detail = f"The policy's allowed_studies does not list the study '{study.name}'."
            raise RefusalError(Reason.STUDY, detail)
        if self.require_masking and not study.privacy.secure_aggregation:
            raise RefusalError(
                Reason.UNMASKED, "The study switches masking off, which the policy does not allow."
            )
        if study.privacy.cell_noise < self.min_cell_noise:
            raise RefusalError(
                Reason.CELLS,
                f"The study's cell noise of {study.privacy.cell_noise:g} is under the policy's "
                f"min_cell_noise of {self.min_cell_noise:g}.",
                subject=f"{self.min_cell_noise:g}",
            )
        if study.split.folds == "sites" and study.is_folded and not self.allow_site_folds:
            detail = "The study has split.folds=sites, and the policy's allow_site_folds is false."
            raise RefusalError(Reason.SITE_FOLDS, detail)
        if self.epsilon_budget is not None and study.privacy.epsilon is None:
            raise RefusalError(
                Reason.BUDGET, "The policy sets a privacy budget, and the study states no ε."
            )
        if study.privacy.epsilon and study.privacy.delta > self.max_delta:
            detail = f"The study's δ = {study.privacy.delta:g} is above the policy's max_delta."
            raise RefusalError(Reason.BUDGET, detail)
        if is_shared(study) and not self.allow_shared_noise:
            detail = "The study shares its noise, and the policy's allow_shared_noise is false."
            raise RefusalError(Reason.SHARING, detail)
        self.check_columns([study.target, study.split.column or "", *study.features])
        self.check_columns([*study.history_columns, *study.rule_columns, study.outcome.time or ""])
        if study.include and not self.allow_include:
            detail = "The study has `include` rules, and the policy's allow_include is false."
            raise RefusalError(Reason.RULES, detail)

    def check_columns(self, names: Iterable[str]) -> None:
        for name in filter(self.forbids, names):
            detail = f"The study needs the column '{name}', which the policy forbids."
            raise RefusalError(Reason.FORBIDDEN, detail, subject=name)

    def check_features(self, cohort: Cohort, names: Iterable[str]) -> None:
        """Nothing is computed from a column that the site would not have described as usable."""
        kinds = {column_key(name): kind for name, kind in cohort.kinds.items()}
        for name in map(source_column, names) if cohort.histories else names:
            self.check_columns([name])
            if kinds.get(column_key(name), Kind.IDENTIFIER) in NEVER_FEATURES:
                detail = f"The study asks for '{name}', which is no usable feature here."
                raise RefusalError(Reason.FORBIDDEN, detail, subject=name)

    def withholds(self, cohort: Cohort, column: str) -> bool:
        """Whether a column is forbidden, or names patients, so that nothing may be read from it."""
        return self.forbids(column) or column_key(column) in _identifying(cohort)

    def check_readable(self, cohort: Cohort, names: Sequence[str]) -> None:
        self.check_columns(names)
        identifying = _identifying(cohort) if names else ()
        for name in names:
            if column_key(name) in identifying:
                detail = f"The study asks for '{name}', which is no usable feature here."
                raise RefusalError(Reason.FORBIDDEN, detail, subject=name)

    def check_cohort(self, cohort: Cohort) -> None:
        if (patients := len(cohort.patient_strata)) < self.min_cohort:
            after = " who meet the study's rules" if cohort.settings.include else ""
            raise RefusalError(
                Reason.COHORT,
                f"{cohort.source} has {patients} patients with a label{after}, and the policy's "
                f"min_cohort is {self.min_cohort}.",
            )
        # A misspelt entry would protect nothing, and nobody would notice.
        columns = {fold(name): name for name in cohort.table.columns}
        columns |= {fold(name): name for name in cohort.local_names}
        others = [column for column in columns.values() if not self.forbids(column)]
        for name in self.forbidden_columns:
            if fold(name) not in columns and (hint := suggest(name, others, closeness=0.85)):
                detail = f"The policy forbids '{name}', which {cohort.source} lacks.{hint}"
                raise RefusalError(Reason.TABLE, detail)

    def check_sites(self, sites: int) -> None:
        if sites < self.min_sites:
            detail = (
                f"A sum would have {sites} sites, and the policy's min_sites is {self.min_sites}."
            )
            raise RefusalError(Reason.SITES, detail, subject=str(self.min_sites))
