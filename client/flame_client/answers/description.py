"""A site's description of its table: names and kinds, and the labels that enough patients share."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.policy import Policy
from flame_common.cohort import Cohort, factorize
from flame_common.columns import Kind
from flame_common.requests import ColumnDescription, Description
from flame_common.splits import Part
from flame_common.tables import find_column

_MOST_LEVELS = 1000


def describe(cohort: Cohort, policy: Policy) -> Description:
    """Under differential privacy only the header is described."""
    training, fewest = cohort.parts == Part.TRAIN, policy.min_patients
    columns = {}
    for name, kind in cohort.kinds.items():
        levels: tuple[str, ...] = ()
        if kind in (Kind.TEXT, Kind.CODES, Kind.STRAY_TEXT):
            levels = _shared(cohort.table[name][training], cohort.patients[training], fewest)
        if not policy.forbids(name):
            columns[name] = ColumnDescription(kind=kind, levels=levels)
    needs_labels = not (cohort.settings.classes or cohort.settings.privacy.epsilon)
    return Description(
        id=None if policy.forbids(cohort.id_column or "") else cohort.id_column,
        labels=_shared(cohort.labels, cohort.patients, fewest) if needs_labels else (),
        columns=columns,
        ignored=tuple(n for n in cohort.settings.ignore if find_column(cohort.table.columns, n)),
        min_sites=policy.min_sites,
    )


def _shared(column: pd.Series, patients: NDArray[np.intp], min_patients: int) -> tuple[str, ...]:
    codes, values = factorize(column)
    if not values:
        return ()
    pairs = np.unique((patients * len(values) + codes)[codes >= 0])
    counts = np.bincount(pairs % len(values), minlength=len(values))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    return tuple(values[index] for index in commonest if counts[index] >= min_patients)
