"""The counts and moments behind Table 1."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.patients import one_row_each, recorded
from flame_client.site.session import Session
from flame_common.computations.table1 import (
    DIGITS,
    Characteristics,
    CountRanges,
    CountStrata,
    centre_of,
    decimal,
    n_strata,
)
from flame_common.data.schema import Number
from flame_common.data.splits import Part
from flame_common.data.table1 import amounts, cells_of
from flame_common.protocol.requests import Answer


@answer.register
def count_strata(request: CountStrata, session: Session) -> Answer:
    rows, parts, is_in_scope = one_row_each(session)
    patients = np.zeros((len(Part) + 1, n_strata(session.setup.inputs)))
    np.add.at(patients, (np.where(is_in_scope, parts, len(Part)), rows.labels), 1)
    learnt = (np.bincount(session.rows(part).patients) for part in (Part.TRAIN, Part.VALIDATION))
    is_repeated = np.isin(rows.patients, np.concatenate([np.flatnonzero(n > 1) for n in learnt]))
    return {
        "patients": patients,
        "repeated": np.bincount(rows.labels[is_repeated], minlength=patients.shape[1]),
        "sites": np.sign(patients.sum(axis=0)),
    }


@answer.register
def characteristics(request: Characteristics, session: Session) -> Answer:
    rows, n_groups = one_row_each(session).rows, request.n_groups
    groups = np.array(request.groups)[rows.labels]
    counts = [
        np.bincount(cells * n_groups + groups, minlength=len(cells_of(feature)) * n_groups)
        for feature, cells, _ in recorded(rows)
    ]
    distances, squares, fractions = [], [], []
    for number, (values, n_fractions) in zip(
        amounts(rows.setup.inputs), _amounts(session), strict=True
    ):
        centre, reach = centre_of(number)
        offsets = np.nan_to_num((values - centre) / reach)
        distances.append(np.bincount(groups, offsets, n_groups))
        squares.append(np.bincount(groups, offsets**2, n_groups))
        fractions.append(n_fractions)
    return {
        "counts": np.concatenate(counts),
        "distances": np.array(distances),
        "squares": np.array(squares),
        "fractions": np.array(fractions),
    }


@answer.register
def count_ranges(request: CountRanges, session: Session) -> Answer:
    groups = np.array(request.groups)[one_row_each(session).rows.labels]
    ranges, columns = request.arrays["ranges"], _amounts(session)
    edges = decimal(ranges[:, 2:3] + np.arange(DIGITS + 1), ranges[:, 3:])
    below, ordered, last = np.empty(edges.shape), np.empty(0), None
    for at, (amount, group) in enumerate(ranges[:, :2].tolist()):
        if (amount, group) != last:
            values, last = columns[amount][0], (amount, group)
            ordered = np.sort(values if group < 0 else values[groups == group])
        below[at] = ordered.searchsorted(edges[at])
    return {"counts": np.diff(below).clip(0)}


def _amounts(session: Session) -> list[tuple[NDArray[np.float64], int]]:
    """Each amount's values within its limits, and how many were not whole numbers."""
    if _amounts not in session.kept:
        session.kept[_amounts] = [
            (np.clip(values, *feature.limits), int((values > np.floor(values)).sum()))
            for feature, _, values in recorded(one_row_each(session).rows)
            if values is not None and isinstance(feature, Number) and feature.limits
        ]
    return list(session.kept[_amounts])
