"""A site's description of its table: names and kinds, and the labels that enough patients share."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client import advice
from flame_client.policy import Policy
from flame_common.cohort import Cohort
from flame_common.columns import Kind, factorize
from flame_common.label_requests import ColumnDescription, Description
from flame_common.limits import MAX_LEVELS
from flame_common.splits import Part
from flame_common.tables import column_key, find_column


def describe(cohort: Cohort, policy: Policy) -> Description:
    """Under differential privacy only the header is described."""
    training, fewest = cohort.parts == Part.TRAIN, policy.min_patients
    patients, columns = cohort.patients[training], {}
    for name, kind in cohort.kinds.items():
        levels: tuple[str, ...] = ()
        if kind in (Kind.TEXT, Kind.CODES, Kind.STRAY_TEXT):
            levels = _shared(cohort.table[name][training], patients, fewest)
        if not policy.forbids(name):
            columns[name] = ColumnDescription(kind=kind, levels=levels)
    advice.warn(advice.on_rare_labels(cohort, fewest))
    needs_labels = not (cohort.settings.classes or cohort.settings.privacy.epsilon)
    present = set(map(column_key, cohort.table.columns))
    ignored = (
        name
        for name in cohort.settings.ignore
        if column_key(name) in present or find_column(cohort.table.columns, name)
    )
    return Description(
        id=None if policy.forbids(cohort.id_column or "") else cohort.id_column,
        labels=_shared(cohort.labels, cohort.patients, fewest) if needs_labels else (),
        columns=columns,
        ignored=tuple(ignored),
        min_sites=policy.min_sites,
        min_patients=policy.min_patients,
    )


def _shared(column: pd.Series, patients: NDArray[np.intp], min_patients: int) -> tuple[str, ...]:
    codes, values = factorize(column)
    if not values:
        return ()
    # NumPy's own `unique` takes many times longer than sorting does.
    pairs = np.sort((patients * len(values) + codes)[codes >= 0])
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % len(values), None, len(values))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    return tuple(values[index] for index in commonest if counts[index] >= min_patients)
