"""The counts and moments behind preprocessing. Features are read from training rows only."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.preprocessing import (
    CLASS_BINS,
    DECADES,
    ROW_COUNTS,
    CountDifferences,
    CountDigits,
    CountParts,
    CountValues,
    Moments,
    n_groups,
)
from flame_common.data.columns import positions
from flame_common.data.schema import Category, Feature, Number
from flame_common.data.splits import NO_PART, Part
from flame_common.protocol.requests import Answer
from flame_common.tables import to_numbers

_PAIRS_AT_ONCE = 4096
_UNLIKE_SHARE = 0.2  # of missing values, beyond two standard errors
_SURELY_SOME = 10  # of so many values expected, chance would not leave none


def _columns(session: Session) -> Iterator[tuple[Feature, pd.Series]]:
    rows = session.rows(Part.TRAIN)
    return session.setup.inputs.columns(rows.table(), rows.source)


def _sorted_numbers(session: Session) -> list[NDArray[np.float64]]:
    """Missing values sort last."""
    if "sorted numbers" not in session.kept:
        numbers = (column for feature, column in _columns(session) if isinstance(feature, Number))
        session.kept["sorted numbers"] = [np.sort(to_numbers(column)) for column in numbers]
    return list(session.kept["sorted numbers"])


@answer.register
def census(request: CountParts, session: Session) -> Answer:
    cohort, width = session.cohort, len(session.setup.inputs.classes) + 1
    classes = positions(cohort.labels, session.setup.inputs.classes) + 1
    cells, size = session.parts.astype(np.intp) * width + classes, len(Part) * width
    cells, owners = cells[session.parts != NO_PART], cohort.patients[session.parts != NO_PART]
    rows = np.bincount(cells, minlength=size).reshape(-1, width)
    patients = np.bincount(pd.unique(owners * size + cells) % size, minlength=size)
    rows_of_each = np.bincount(cohort.patients)
    return {
        "rows": rows[:, 1:],
        "patients": patients.reshape(-1, width)[:, 1:],
        "unlabelled": cohort.unlabelled,
        "unknown_labels": rows[:, 0].sum(),
        "with_more_rows": np.array([(rows_of_each > count).sum() for count in ROW_COUNTS]),
    }


@answer.register
def count_values(request: CountValues, session: Session) -> Answer:
    n_rows, present, levels, others = len(session.rows(Part.TRAIN).labels), [], [], []
    numbers = iter(_sorted_numbers(session))
    for feature, column in _columns(session):
        if isinstance(feature, Category):
            found = feature.positions(column)
            counts = np.bincount(found[found >= 0], minlength=len(feature.levels))
            present.append(column.count())
            others.append(present[-1] - counts.sum())
            levels += [*counts, others[-1]]
        else:
            present.append(int(next(numbers).searchsorted(np.nan)))
            others.append(0)
    return {
        "rows": n_rows,
        "gaps": n_rows - np.array(present),
        "sites": np.sign(present),
        "levels": np.array(levels),
        "sites_with_others": np.sign(others),
        "fractions": np.array([(v > np.floor(v)).sum() for v in _sorted_numbers(session)]),
        "decades": np.array([np.diff(v.searchsorted(DECADES)) for v in _sorted_numbers(session)]),
    }


@answer.register
def count_digits(request: CountDigits, session: Session) -> Answer:
    numbers, edges = _sorted_numbers(session), request.arrays["edges"]
    # The second edge lies just above the first, so the first bin holds that one value.
    edges = np.insert(edges, 1, np.nextafter(edges[:, 0], np.inf), axis=1)
    asked = zip(request.arrays["numbers"], edges, strict=True)
    below = np.reshape([numbers[index].searchsorted(own) for index, own in asked], edges.shape)
    return {"counts": np.diff(below).clip(0)}


@answer.register
def moments(request: Moments, session: Session) -> Answer:
    labels, n_classes = session.rows(Part.TRAIN).labels, len(session.setup.inputs.classes)
    distances, squares, by_class, n_gaps = [], [], [], []
    for feature, column in _columns(session):
        if isinstance(feature, Category):
            groups, gaps = feature.positions(column) + 1, column.isna().to_numpy()
        else:
            low, high = feature.limits or (0, 0)
            values, middle = (
                np.clip(to_numbers(column), low, high),
                np.clip(feature.median, low, high),
            )
            gaps = np.isnan(values)
            offsets = np.where(gaps, 0, values - middle)
            distances.append(offsets.sum() / (high - low))
            squares.append(offsets @ offsets / (high - low) ** 2)
            # Half of the bins lie on each side of the median.
            sides = np.where(offsets > 0, high - middle, middle - low or 1)
            groups = np.ceil((offsets / sides + 1) * (CLASS_BINS / 2)).clip(1).astype(np.intp) - 1
        size = n_groups(feature)
        n_gaps.append(gaps.sum())
        groups = np.where(gaps, size - 1, groups)
        by_class.append(np.bincount(groups * n_classes + labels, minlength=size * n_classes))
    return {
        "distances": np.array(distances),
        "squares": np.array(squares),
        "varying": np.sign(squares),
        "by_class": np.concatenate(by_class),
        "unlike": _is_unlike(np.array(n_gaps), len(labels), request.arrays["gaps"]).astype(int),
    }


def _is_unlike(
    n_gaps: NDArray[np.intp], n_rows: int, usual: NDArray[np.float64]
) -> NDArray[np.bool_]:
    is_far = np.abs(n_gaps - usual * n_rows) > _UNLIKE_SHARE * n_rows + np.sqrt(n_rows)
    return np.asarray(is_far | ((n_gaps == n_rows) & ((1 - usual) * n_rows >= _SURELY_SOME)))


@answer.register
def count_differences(request: CountDifferences, session: Session) -> Answer:
    inputs, pairs = session.rows(Part.TRAIN).network_inputs, request.arrays["pairs"]
    # A standardised flag is above zero just where it has its higher value.
    bits = np.ascontiguousarray(np.packbits(inputs > 0, axis=0).T)
    counts = [
        np.bitwise_count(bits[some[:, 0]] ^ bits[some[:, 1]]).sum(axis=1)
        for some in np.split(pairs, range(_PAIRS_AT_ONCE, len(pairs), _PAIRS_AT_ONCE))
    ]
    differences = np.concatenate(counts).astype(np.intp)
    return {
        "differences": np.minimum(differences, request.most),
        "agreements": np.minimum(len(inputs) - differences, request.most),
    }
