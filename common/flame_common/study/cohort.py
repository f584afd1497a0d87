"""Settings that every site needs: how its table becomes the study's rows."""

from typing import Self

from pydantic import Field, model_validator

from flame_common.study.base import Settings, Texts
from flame_common.tables import value_key

MAX_CLASSES = 50


class Split(Settings):
    test: float = Field(0.2, ge=0, lt=1)
    """Fraction of patients kept for the final figures; 0 keeps no test rows."""
    validation: float = Field(0.2, ge=0, lt=1)
    """Fraction of the other patients that choose the best round and the fusion weights."""
    column: str | None = None
    """A predefined split: 1, yes or test marks test rows; 0, no or train the others."""


class Preprocessing(Settings):
    max_levels: int = Field(64, ge=1, le=1000)
    """The most levels kept for a category, commonest first."""
    drop_first_level: bool = False
    """Leave each category's first level out of its one-hot columns."""
    impute_for_trees: bool = False
    """Fill gaps for the trees too. Otherwise they learn which way a gap goes."""


class Privacy(Settings):
    secure_aggregation: bool = True
    """Mask every sum, so that the coordinator sees only totals."""
    cell_noise: float = Field(0.5, ge=0, le=100)
    """Noise in each cell of the trees' histograms, where one patient adds at most 1. 0 is none."""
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
