"""Test counts by subgroup, less whatever would describe too few patients."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.site import Rows
from flame_common.columns import positions
from flame_common.evaluation_requests import Grouping
from flame_common.scores import confusion
from flame_common.tables import find_column, to_numbers

_ROUNDING = 1e-9
_MOST_SPARED = 6  # times the threshold


def confusions(
    rows: Rows, predicted: NDArray[np.intp], groupings: Sequence[Grouping], fewest: int
) -> NDArray[np.intp]:
    """A confusion matrix for each group in turn. A withheld group's is all zeros."""
    # A patient's first row decides, so that all their rows are in the same groups.
    _, first_rows, patient = np.unique(rows.patients, return_index=True, return_inverse=True)
    table = rows.table.iloc[first_rows]
    groups = np.concatenate(
        [np.arange(g.n_groups)[:, None] == _group_of_each(table, g) for g in groupings]
    )
    shown = releasable(groups, fewest)[:, patient]
    n_classes = len(rows.setup.inputs.classes)
    return np.array([confusion(rows.labels[each], predicted[each], n_classes) for each in shown])


def _group_of_each(table: pd.DataFrame, grouping: Grouping) -> NDArray[np.intp]:
    """-1 for a row that is in none."""
    if not grouping.column or not (name := find_column(table.columns, grouping.column)):
        return np.full(len(table), -1)
    if grouping.levels:
        return positions(table[name], grouping.levels)
    values = to_numbers(table[name])
    return np.where(np.isnan(values), -1, np.searchsorted(grouping.cuts, values, side="right"))


def releasable(groups: NDArray[np.bool_], fewest: int) -> NDArray[np.bool_]:
    """Whom each of `groups` [group, patient] may count, given that all patients are counted too.

    Withholding the small groups is not enough: the whole minus the large groups, or one column's
    group minus another's, would give them back. Whatever can be made by adding and subtracting
    lies in the span of the released groups, and a vector in that span that involves s patients
    gives one of them a leverage of at least 1/s. So groups are taken while every leverage stays
    below 1/(fewest − 1). The smallest go first, since a large group can spare a few patients.
    """
    released, n_patients = np.zeros_like(groups), groups.shape[1]
    if n_patients < fewest:
        return released
    limit = 1 / max(fewest - 1, _ROUNDING) - _ROUNDING
    basis = np.full((1, n_patients), n_patients**-0.5)  # orthonormal, by Gram-Schmidt
    leverages = basis[0] ** 2
    for index in np.argsort(groups.sum(axis=1), kind="stable"):
        for counted in _candidates(groups[index], fewest, seed=index):
            new = counted - basis @ counted @ basis
            if (length := np.linalg.norm(new)) ** 2 > _ROUNDING:  # else the others imply it
                if (raised := leverages + (new / length) ** 2).max() >= limit:
                    continue
                basis, leverages = np.vstack([basis, new / length]), raised
            released[index] = counted
            break
    return released


def _candidates(group: NDArray[np.bool_], fewest: int, seed: int) -> Iterator[NDArray[np.bool_]]:
    """The group, and then the group less a few patients, among whom a small group can hide.

    Otherwise one rare patient would cost a site the group that everyone else is in.
    """
    members = np.random.default_rng(seed).permutation(np.flatnonzero(group))
    most = min(len(members) - fewest, _MOST_SPARED * fewest)
    for spared in range(0, most + 1, fewest):
        counted = group.copy()
        counted[members[:spared]] = False
        yield counted
