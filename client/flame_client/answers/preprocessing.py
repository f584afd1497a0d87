"""The counts and moments behind preprocessing. Features are read from training rows only."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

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
from flame_common.data.schema import LIMIT_MARGIN, Category, Feature, Number
from flame_common.data.splits import NO_PART, Part
from flame_common.numerics.counts import count_patients, patient_weights
from flame_common.protocol.requests import Answer
from flame_common.tables import to_numbers

_PAIRS_AT_ONCE = 4096
_AT_AN_END = 0.02  # as a share of the distance between the values that enough patients reach
_UNLIKE_SHARE = 0.2  # of missing values, beyond two standard errors
_SURELY_SOME = 10  # of so many values expected, chance would not leave none


def _columns(session: Session) -> Iterator[tuple[Feature, pd.Series]]:
    rows = session.rows(Part.TRAIN)
    return session.setup.inputs.columns(rows.table(), rows.source)


def _weights(session: Session) -> NDArray[Any]:
    """Of the training rows. Where patients count equally, each counts as the most rows allowed."""
    patients = session.rows(Part.TRAIN).patients
    if not session.setup.inputs.is_by_patient:
        return np.ones(len(patients), np.intp)
    return session.setup.scope.rows_a_patient * patient_weights(patients)


class _Sorted(NamedTuple):
    values: NDArray[np.float64]  # the missing ones last
    running: NDArray[Any]  # the weight before each, and then that of all

    def below(self, edges: ArrayLike) -> Any:
        return self.running[self.values.searchsorted(edges)]

    def fractions(self) -> Any:
        return np.diff(self.running)[self.values > np.floor(self.values)].sum()


def _sorted_numbers(session: Session) -> list[_Sorted]:
    if _Sorted not in session.kept:
        weights = _weights(session)
        even = np.arange(len(weights) + 1)

        def in_order(values: NDArray[np.float64]) -> _Sorted:
            if not session.setup.inputs.is_by_patient:
                return _Sorted(np.sort(values), even)
            order = values.argsort()
            return _Sorted(values[order], np.append(0, weights[order].cumsum()))

        numbers = (column for feature, column in _columns(session) if isinstance(feature, Number))
        session.kept[_Sorted] = [in_order(to_numbers(column)) for column in numbers]
    return list(session.kept[_Sorted])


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
    weights, present, levels, others = _weights(session), [], [], []
    numbers = iter(_sorted_numbers(session))
    for feature, column in _columns(session):
        if isinstance(feature, Category):
            found, has_value = feature.positions(column), column.notna().to_numpy()
            counts = np.bincount(found + 1, weights * has_value, len(feature.levels) + 1)
            counts = counts.astype(weights.dtype)
            present.append(counts.sum())
            others.append(counts[0])
            levels += [*counts[1:], counts[0]]
        else:
            present.append(next(numbers).below(np.nan))
            others.append(0)
    return {
        "rows": len(weights),
        "patients": count_patients(session.rows(Part.TRAIN).patients),
        "gaps": weights.sum() - np.array(present),
        "sites": np.sign(present),
        "levels": np.array(levels),
        "sites_with_others": np.sign(others),
        "fractions": np.array([each.fractions() for each in _sorted_numbers(session)]),
        "decades": np.array([np.diff(each.below(DECADES)) for each in _sorted_numbers(session)]),
    }


@answer.register
def count_digits(request: CountDigits, session: Session) -> Answer:
    numbers, edges = _sorted_numbers(session), request.arrays["edges"]
    # The second edge lies just above the first, so the first bin holds that one value.
    edges = np.insert(edges, 1, np.nextafter(edges[:, 0], np.inf), axis=1)
    asked = zip(request.arrays["numbers"], edges, strict=True)
    below = np.reshape([numbers[index].below(own) for index, own in asked], edges.shape)
    return {"counts": np.diff(below).clip(0)}


@answer.register
def moments(request: Moments, session: Session) -> Answer:
    labels, n_classes = session.rows(Part.TRAIN).labels, len(session.setup.inputs.classes)
    weights, distances, squares, elsewhere, by_class, n_gaps = _weights(session), [], [], [], [], []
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
            distances.append((weights * offsets).sum() / (high - low))
            squares.append((weights * offsets) @ offsets / (high - low) ** 2)
            from_middle = np.abs(values - (low + high) / 2) * (1 + 2 * LIMIT_MARGIN) / (high - low)
            elsewhere.append(weights[np.abs(from_middle - 0.5) > _AT_AN_END].sum())
            # Half of the bins lie on each side of the median.
            sides = np.where(offsets > 0, high - middle, middle - low or 1)
            groups = np.ceil((offsets / sides + 1) * (CLASS_BINS / 2)).clip(1).astype(np.intp) - 1
        size = n_groups(feature)
        n_gaps.append(weights[gaps].sum())
        groups = np.where(gaps, size - 1, groups)
        by_class.append(np.bincount(groups * n_classes + labels, minlength=size * n_classes))
    usual, unit = request.arrays["gaps"], weights.max(initial=1)
    return {
        "distances": np.array(distances),
        "squares": np.array(squares),
        "elsewhere": np.array(elsewhere),
        "varying": np.sign(squares),
        "by_class": np.concatenate(by_class),
        "unlike": _is_unlike(np.array(n_gaps) / unit, weights.sum() / unit, usual).astype(int),
    }


def _is_unlike(
    n_gaps: NDArray[np.float64], n_rows: float, usual: NDArray[np.float64]
) -> NDArray[np.bool_]:
    is_far = np.abs(n_gaps - usual * n_rows) > _UNLIKE_SHARE * n_rows + np.sqrt(n_rows)
    return np.asarray(
        is_far | (np.isclose(n_gaps, n_rows, rtol=0) & ((1 - usual) * n_rows >= _SURELY_SOME))
    )


@answer.register
def count_differences(request: CountDifferences, session: Session) -> Answer:
    inputs, pairs = session.rows(Part.TRAIN).network_inputs, request.arrays["pairs"]
    weights = _weights(session)
    differences = np.zeros(len(pairs), weights.dtype)
    for weight in pd.unique(weights):
        # A standardised flag is above zero just where it has its higher value.
        bits = np.ascontiguousarray(np.packbits((inputs > 0)[weights == weight], axis=0).T)
        counts = [
            np.bitwise_count(bits[some[:, 0]] ^ bits[some[:, 1]]).sum(axis=1)
            for some in np.split(pairs, range(_PAIRS_AT_ONCE, len(pairs), _PAIRS_AT_ONCE))
        ]
        differences += weight * np.concatenate(counts).astype(np.intp)
    return {
        "differences": np.minimum(differences, request.most),
        "agreements": np.minimum(weights.sum() - differences, request.most),
    }
