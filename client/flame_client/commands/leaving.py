"""Every column name and label of a table that could leave in the clear, for its operator."""

from collections.abc import Iterator

import numpy as np

from flame_client.answers.description import describe
from flame_client.answers.labels import held_classes, held_levels
from flame_client.site.policy import Policy
from flame_common.data.cohort import Cohort
from flame_common.data.columns import NEVER_FEATURES, Kind, factorize
from flame_common.tables import column_key

_TEXTUAL = (Kind.TEXT, Kind.CODES, Kind.STRAY_TEXT)


def could_leave(cohort: Cohort, policy: Policy) -> Iterator[str]:
    description, study = describe(cohort, policy), cohort.settings
    names = dict.fromkeys(filter(None, [description.id, *description.columns]))
    yield f"Column names, with the kind of each: {', '.join(names)}"
    kinds = {name: column.kind for name, column in description.columns.items()}
    usable = [name for name, kind in kinds.items() if kind not in NEVER_FEATURES]
    if study.privacy.epsilon:
        yield "A label, if its noisy count here is high, whether or not another site has it:"
        categorical = set(map(column_key, study.categorical))
        labels = {
            name: factorize(cohort.table[name])[1]
            for name in usable
            if cohort.table[name].dtype != np.float64 or column_key(name) in categorical
        }
    else:
        yield (
            f"A label, if at least {policy.min_patients} patients at two or more sites have it "
            "(in a study of one site, that many here):"
        )
        labels = {
            name: list(held_levels(cohort, name).labels)
            for name in usable
            if kinds[name] in _TEXTUAL
        }
    if not study.classes:
        labels = {study.target: list(held_classes(cohort).labels), **labels}
    for name, values in labels.items():
        yield f"  {name}: {', '.join(values)}"
    if Kind.NUMBER in kinds.values():
        yield "  and a column's numbers, if other sites' words make it a column of codes"
    if not study.privacy.epsilon:
        yield "For each of those columns, how many common labels stay here, and whether most do"
    if description.labels:
        yield f"Classes, whether or not another site has them: {', '.join(description.labels)}"
