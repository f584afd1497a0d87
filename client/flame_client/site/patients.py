"""One row of each of a site's patients, as Table 1 and the patient flow count them."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.data.schema import Category, Feature
from flame_common.data.splits import Part
from flame_common.data.table1 import cells_of, described, measured_outcome, two_values
from flame_common.tables import to_numbers


class Patients(NamedTuple):
    rows: Rows
    parts: NDArray[np.intp]
    is_in_scope: NDArray[np.bool_]


def one_row_each(session: Session) -> Patients:
    """The first row within the study's scope, if the patient has one.

    Were it any other, its difference from the rows that are learnt from could be one patient's.
    """
    if one_row_each not in session.kept:
        scope, taken = session.setup.scope, []
        is_seen = np.zeros(len(session.cohort.patients), bool)
        whole = [session.all_rows(part) for part in Part]
        for rows in [*(each.within(scope) for each in whole), *map(Rows.of_known_class, whole)]:
            patients, firsts = np.unique(rows.patients, return_index=True)
            taken.append(rows.take(firsts[~is_seen[patients]]))
            is_seen[patients] = True
        sources = np.repeat(np.arange(len(taken)), [len(rows.labels) for rows in taken])
        everyone = reduce(Rows.followed_by, [r for r in taken if len(r.labels)] or taken[:1])
        session.kept[one_row_each] = Patients(everyone, sources % len(Part), sources < len(Part))
    return cast(Patients, session.kept[one_row_each])


def recorded(rows: Rows) -> Iterator[tuple[Feature, NDArray[np.intp], NDArray[np.float64] | None]]:
    """Each described feature, each row's place in `cells_of`, and the values of an amount.

    These are as the table has them: nothing is imputed or drawn.
    """
    schema, target = rows.setup.inputs, rows.setup.cohort.target
    table = rows.table().assign(
        **{each.name: rows.values for each in measured_outcome(schema, target)}
    )
    schema = schema.model_copy(update={"features": tuple(described(schema, target))})
    for feature, column in schema.columns(table, rows.source):
        empty = len(cells_of(feature)) - 1
        if isinstance(feature, Category):
            found = feature.positions(column)
            yield feature, np.select([column.isna(), found < 0], [empty, empty - 1], found), None
        elif pair := two_values(feature):
            values = to_numbers(column)
            yield feature, np.where(np.isnan(values), empty, values > np.mean(pair)), None
        else:
            values = to_numbers(column)
            yield feature, np.where(np.isnan(values), empty, 0), values
