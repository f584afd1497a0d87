"""The labelled rows of all of a study's files, in one order, with one seed's split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.cohort import Cohort
from flame_common.data.columns import positions
from flame_common.data.outcomes import Observed
from flame_common.data.outcomes.reading import strata
from flame_common.data.schema import Schema
from flame_common.data.splits import NO_PART, Part
from flame_common.study import Study

Encode = Callable[[pd.DataFrame, str], NDArray[np.float32]]


def read_cohorts(study: Study) -> list[Cohort]:
    return [Cohort.read(path, study.cohort) for path in study.data]


def classes_of(study: Study) -> list[str]:
    """Those of a staged study."""
    return list(study.classes or strata(study.outcome))


def parts_of(cohorts: Sequence[Cohort], split: pd.DataFrame) -> NDArray[np.int8]:
    """`split` is a run's split.csv. Hospitals that are held out take the test rows' place."""
    names = {part.name.lower(): int(part) for part in Part}
    if split["part"].eq("held out").any():
        names |= {"held out": int(Part.TEST), "test": int(NO_PART)}
    by_file = [
        own.set_index("row")["part"].loc[cohort.table.index + 1].map(names).to_numpy()
        for (_, own), cohort in zip(split.groupby("file"), cohorts, strict=True)
    ]
    return np.concatenate(by_file).astype(np.int8)


@dataclass
class LabelledRows:
    cohorts: Sequence[Cohort]
    classes: Sequence[str]
    parts: NDArray[np.int8]

    @cached_property
    def labels(self) -> NDArray[np.intp]:
        return np.concatenate([positions(cohort.labels, self.classes) for cohort in self.cohorts])

    @cached_property
    def patients(self) -> NDArray[np.intp]:
        """Numbered across the files, and the same for every seed."""
        files = len(self.cohorts)
        numbered = [cohort.patients * files + n for n, cohort in enumerate(self.cohorts)]
        return np.asarray(np.concatenate(numbered))

    def observed(self, chosen: NDArray[np.bool_]) -> Observed:
        values = np.concatenate([cohort.values for cohort in self.cohorts])
        return Observed(self.labels[chosen], values[chosen])

    def observed_in(self, part: Part) -> Observed:
        return self.observed(self.parts == part)

    def encoded(self, schema: Schema, encode: Encode) -> NDArray[np.float32]:
        return np.concatenate([encode(c.table_for(schema), c.source) for c in self.cohorts])
