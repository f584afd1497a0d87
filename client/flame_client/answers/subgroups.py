"""Test counts by subgroup. Which groups are large enough is decided on the totals."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.evaluation import predictions_on
from flame_client.answers.registry import answer
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.subgroups import GroupConfusions, Grouping, GroupSizes
from flame_common.data.columns import positions
from flame_common.model import Model
from flame_common.protocol.requests import Answer
from flame_common.tables import find_column, to_numbers


@answer.register
def _sizes(request: GroupSizes, session: Session) -> Answer:
    rows = session.scored_rows
    first_rows = np.unique(rows.patients, return_index=True)[1]
    patients = np.concatenate(
        [
            np.bincount(_group_of_each(rows, grouping)[first_rows], minlength=grouping.n_groups + 1)
            for grouping in request.groupings
        ]
    )
    return {"patients": patients, "sites": np.minimum(patients, 1)}


@answer.register
def _confusions(request: GroupConfusions, session: Session) -> Answer:
    rows = session.scored_rows
    predictions = predictions_on(rows, Model.carried_by(request))
    groups = [_group_of_each(rows, grouping) for grouping in request.groupings]
    confusions = [predictions.confusion_among(groups[at] == group) for at, group in request.shown]
    return {"confusions": np.array(confusions)}


def _group_of_each(rows: Rows, grouping: Grouping) -> NDArray[np.intp]:
    """`n_groups` for a row that is in none. A patient's first row decides for all their rows."""
    name = grouping.column and find_column(rows.site_table.frame.columns, grouping.column)
    if not name:
        return np.full(len(rows.labels), grouping.n_groups)
    if grouping.levels:
        found = positions(rows.column(name), grouping.levels)
    else:
        values = to_numbers(rows.column(name))
        found = np.where(np.isnan(values), -1, np.searchsorted(grouping.cuts, values, side="right"))
    _, first_rows, patient = np.unique(rows.patients, return_index=True, return_inverse=True)
    return np.where(found < 0, grouping.n_groups, found)[first_rows][patient]
