"""Settings that every site needs: how its table becomes the study's rows."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flame_common.errors import FlameError
from flame_common.study.base import Settings, Texts
from flame_common.study.histories import (
    CONVERSION_TIME,
    Conversion,
    VisitSettings,
    with_conversion_outcome,
)
from flame_common.study.outcome import OutcomeSettings
from flame_common.study.rules import Rules, parse_rules
from flame_common.tables import column_key, value_key
from flame_common.tables.reading import DecimalMark, Reading

MAX_CLASSES = 50
MAX_FOLDS = 20
_USUAL_FOLDS, _USUAL_TEST = 5, 0.2


class Split(Settings):
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | Literal["sites"] | None = None
    """Folds of cross-validation, or `sites` for each hospital. Unset: 5, up to 20,000 patients."""
    test: float | None = Field(None, ge=0, le=1)
    """One split instead of folds: the fraction of patients kept for the final figures."""
    validation: float = Field(0.2, ge=0, lt=1)
    """Fraction of the other patients that choose the best round and the fusion weights."""
    column: str | None = None
    """A predefined split: 1, yes or test marks test rows; 0, no or train the others."""
    held_out: Texts = ()
    """Hospitals that take no part in training. The finished model is scored on all their rows."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.test == 1 and not self.held_out:
            raise ValueError("split.test must be less than 1, or no row is left to train on.")
        if len(set(map(value_key, self.held_out))) < len(self.held_out):
            raise ValueError("split.held_out names a site twice.")
        if self.folds and not self.only_scores and (self.test is not None or self.column):
            raise ValueError(
                "split.test and split.column keep one split. Drop them or split.folds."
            )
        return self

    @property
    def is_folded(self) -> bool:
        return self.test is None and not self.column

    @property
    def n_folds(self) -> int:
        """Into which a site divides its patients."""
        return 1 if self.folds == "sites" else self.folds or _USUAL_FOLDS

    @property
    def test_share(self) -> float:
        return _USUAL_TEST if self.test is None else self.test

    def single(self, why: str) -> "Split":
        """For a study that cannot be cross-validated."""
        if self.folds:
            raise FlameError(f"{why} keeps one split. Leave split.folds unset.")
        return self.model_copy(update={"test": self.test_share})

    @property
    def only_scores(self) -> bool:
        """Whether this is the split that the held-out hospitals are sent: all are test rows."""
        return self.test == 1

    def holds_out(self, site: str) -> bool:
        return value_key(site) in map(value_key, self.held_out)

    def concerns(self, site: str) -> bool:
        """No request goes both to hospitals that train and to those held out."""
        return self.holds_out(site) == self.only_scores


class Preprocessing(Settings):
    max_levels: int = Field(64, ge=1, le=1000)
    """The most levels kept for a category, commonest first."""
    drop_first_level: bool = False
    """Leave each category's first level out of its one-hot columns."""
    impute_for_trees: bool = False
    """Impute missing values for the trees too. Otherwise they learn which way those go."""


class Privacy(Settings):
    secure_aggregation: bool = True
    """Mask every sum, so that the coordinator sees only totals."""
    cell_noise: float = Field(0.5, ge=0, le=100)
    """Noise in each number of a total, as a share of the most that one patient adds. 0 is none."""
    epsilon: float | None = Field(None, ge=0.1, le=100)
    """Patient-level differential privacy for all that the run releases. Unset: none."""
    delta: float = Field(1e-6, ge=1e-12, le=0.01)
    """The δ that goes with `privacy.epsilon`."""
    noise: Literal["own", "shared"] = "own"
    """Under ε, whether each site adds all of the noise, or a share that relies on the masks."""
    ranges: dict[str, tuple[float, float]] = Field({})
    """Under ε, numbers' known ranges, which then cost nothing to find: `{age: [50, 95]}`."""
    levels: dict[str, Texts] = Field({})
    """Under ε, categories' known levels, likewise: `{sex: [F, M]}`."""
    batch_size: int | None = Field(None, ge=1)
    """Under ε, the patients in a network's round, over all sites. Unset: 4096."""
    seeded_noise: bool = False
    """For tests: a simulation under ε draws its noise from the seed, and so protects nobody."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.epsilon and self.noise == "shared" and not self.secure_aggregation:
            raise ValueError("privacy.noise=shared needs privacy.secure_aggregation.")
        for name, (low, high) in self.ranges.items():
            if not -1e19 < low < high < 1e19:
                raise ValueError(f"privacy.ranges needs [lowest, highest] for '{name}'.")
        for name, levels in self.levels.items():
            if not 0 < len(set(map(value_key, levels))) == len(levels):
                raise ValueError(f"privacy.levels must list each level of '{name}' once.")
        return self


class TableFormat(Settings):
    sheet: str | None = None
    """The sheet of a workbook."""
    columns: Texts = ()
    """Column names for a file with no header."""
    missing: Texts | dict[str, Texts] = ()
    """Missing-value codes beyond the usual ones, such as -4; or codes by column, `*` the rest."""
    blank: dict[str, str] = Field({})
    """The value that an empty cell stands for, by column, as in `{DTHFL: N}`. Unset: missing."""
    encoding: str | None = None
    """The encoding of text files that are not Unicode, such as `gbk`."""
    decimal: DecimalMark | None = None
    """The decimal mark in a number like 1,100. Unset: as the table shows, or under ε `either`."""


class CohortSettings(TableFormat):
    """What a site needs to turn its table into the study's rows."""

    name: str = "study"
    """The study's name."""
    target: str = ""
    """The column to predict."""
    id: str | None = None
    """The patient id, or `none` if every row is its own patient. Unset: found in the table."""
    include: Rules = ()
    """Inclusion rules, all of which must hold, such as `[age >= 65, DX = MCI]`."""
    ignore: Texts = ()
    """Columns to leave out."""
    features: Texts = ()
    """Use only these columns. Unset: every usable column."""
    categorical: Texts = ()
    """Columns to treat as categories although they hold numbers."""
    real_values: Texts | dict[str, Texts] = ()
    """Values such as 999 that look like missing-value codes but are real; or these by column."""
    classes: Texts | dict[str, Texts] = ()
    """The class order, or a mapping from each class to the labels that it stands for."""
    site_column: str | None = None
    """In a simulation, the column that says which hospital a row belongs to."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seed of splits, initial weights and batches."""
    # Left out unless set, so that a study of classes has the digest that sites approved it by.
    outcome: OutcomeSettings = Field(OutcomeSettings(), exclude_if=OutcomeSettings().__eq__)
    split: Split = Split()
    visits: VisitSettings = VisitSettings()
    conversion: Conversion = Conversion()
    privacy: Privacy = Privacy()

    @property
    def rows_are_patients(self) -> bool:
        return (self.id or "").casefold() == "none"

    @property
    def id_column(self) -> str | None:
        return None if self.rows_are_patients else self.id

    @property
    def isolates_patients(self) -> bool:
        """Whether no patient's rows may decide how another's are read, or whether the site answers.

        Differential privacy needs that. Then nothing is inferred from the cells, and a cell that
        cannot be read is a missing value, not an error.
        """
        return bool(self.privacy.epsilon)

    @property
    def reading(self) -> Reading:
        return Reading(self.decimal, self.isolates_patients)

    @property
    def table_format(self) -> TableFormat:
        """What a model keeps, so that it reads later tables as the study read its own."""
        given = self.model_dump(include=set(TableFormat.model_fields))
        return TableFormat(**given | {"decimal": self.reading.mark})

    @property
    def is_folded(self) -> bool:
        return self.split.is_folded and not self.isolates_patients

    @property
    def history_columns(self) -> list[str]:
        """The columns, beyond the target, that order the visits and decide who converted."""
        named = (self.visits.time, self.conversion.stage_column, *self.conversion.outcome_columns)
        return [name for name in named if name]

    @property
    def rule_columns(self) -> list[str]:
        return [rule.column for rule in parse_rules(self.include)]

    @model_validator(mode="before")
    @classmethod
    def _fill_outcome(cls, given: Any) -> Any:
        return with_conversion_outcome(given) if isinstance(given, Mapping) else given

    @model_validator(mode="after")
    def _check_histories(self) -> Self:
        conversion = self.conversion
        if conversion.years and not self.visits.time:
            raise ValueError("A conversion study needs visits.time, the column that dates a visit.")
        if self.visits.time and self.rows_are_patients:
            raise ValueError("visits.time needs the column of the patient's id. Name it with --id.")
        if not conversion.years:
            return self
        if self.classes:
            raise ValueError(
                "The classes of a conversion study are stable and converted. Drop `classes`, and "
                "list the stages under conversion.from_stage and conversion.to_stage."
            )
        if self.outcome.time != CONVERSION_TIME or {*self.outcome.horizons} - {conversion.years}:
            raise ValueError(
                "A conversion study takes its times from visits.time or conversion.event_time, and "
                "its horizon from conversion.years. Drop --time and outcome.horizons."
            )
        if self.privacy.epsilon:
            raise ValueError(
                "privacy.epsilon does not cover a conversion study, which is a survival analysis: "
                "leaving out the censored patients would overstate the risk. Drop it. Or, if "
                "everyone's outcome is known, drop `conversion` and give a target of classes."
            )
        future = [*conversion.outcome_columns, *([self.target] if conversion.event_time else [])]
        if {*map(column_key, future)} & {*map(column_key, self.rule_columns)}:
            raise ValueError(
                "An `include` rule on the event or its time would choose patients by their "
                "future. Use columns that are known at the landmark."
            )
        target_dates_events = column_key(conversion.event_time or "") == column_key(self.target)
        if not (conversion.to_stage or target_dates_events):
            raise ValueError("List the values of the target that count under conversion.to_stage.")
        return self

    @model_validator(mode="after")
    def _check_outcome(self) -> Self:
        kind, time = self.outcome.stated_kind, self.outcome.time
        if kind in (None, "classes"):
            return self
        if self.privacy.epsilon:
            raise ValueError(
                f"privacy.epsilon covers only classes, not a {kind} outcome. Drop it, or give a "
                "target that holds classes."
            )
        if self.classes:
            raise ValueError(f"A {kind} outcome takes no `classes`.")
        others = (self.target, self.visits.time or "", *self.features)
        if time and column_key(time) in map(column_key, others):
            raise ValueError(
                f"'{time}' is the time to the event, so it cannot also be the target, visits.time "
                "or a feature. --target names the column that says whether the event happened."
            )
        return self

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
