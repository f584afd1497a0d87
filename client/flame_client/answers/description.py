"""A site's description of its table: names and kinds, and the labels that enough patients share."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.cohort import Cohort, factorize
from flame_common.columns import Kind
from flame_common.requests import ColumnDescription, Description
from flame_common.splits import Part
from flame_common.tables import find_column

_MOST_LEVELS = 1000


def describe(cohort: Cohort, min_patients: int) -> Description:
    training = cohort.parts == Part.TRAIN
    columns = {}
    for name, kind in cohort.kinds.items():
        levels: tuple[str, ...] = ()
        if kind in (Kind.TEXT, Kind.CODES, Kind.STRAY_TEXT):
            levels = _shared(cohort.table[name][training], cohort.patients[training], min_patients)
        columns[name] = ColumnDescription(kind=kind, levels=levels)
    return Description(
        id=cohort.id_column,
        labels=_shared(cohort.labels, cohort.patients, min_patients),
        columns=columns,
        ignored=tuple(n for n in cohort.settings.ignore if find_column(cohort.table.columns, n)),
    )


def _shared(column: pd.Series, patients: NDArray[np.intp], min_patients: int) -> tuple[str, ...]:
    codes, values = factorize(column)
    if not values:
        return ()
    pairs = np.unique((patients * len(values) + codes)[codes >= 0])
    counts = np.bincount(pairs % len(values), minlength=len(values))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    return tuple(values[index] for index in commonest if counts[index] >= min_patients)
