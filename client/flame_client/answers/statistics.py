"""The counts and moments behind preprocessing. Features are read from training rows only."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.site import Session
from flame_common.columns import positions
from flame_common.refusals import Reason, RefusalError
from flame_common.request_shapes import fits
from flame_common.requests import Answer, CountBelow, Spread
from flame_common.schema import Category, Feature, Number
from flame_common.splits import Part
from flame_common.tables import to_numbers

_RULE_BINS = 24


def _columns(session: Session, min_patients: int) -> list[tuple[Feature, pd.Series]]:
    """A measurement that only a few patients here have reads as missing: if no other site had
    it either, its total would be their values."""
    if (key := ("columns", min_patients)) not in session.kept:
        rows, columns = session.rows(Part.TRAIN), []
        needed = min(min_patients, len(pd.unique(rows.patients)) / 2)
        for feature, column in session.setup.inputs.columns(rows.table, rows.source):
            if isinstance(feature, Number):
                measured = rows.patients[~np.isnan(to_numbers(column))]
                # The first few rows nearly always show enough patients.
                if all(len(pd.unique(some)) < needed for some in (measured[:100], measured)):
                    column = pd.Series(np.nan, column.index)
            columns.append((feature, column))
        session.kept[key] = columns
    return list(session.kept[key])


def _observed_numbers(session: Session, min_patients: int) -> Iterator[NDArray[np.float64]]:
    for feature, column in _columns(session, min_patients):
        if isinstance(feature, Number):
            values = to_numbers(column)
            yield values[~np.isnan(values)]


def census(session: Session, min_patients: int) -> Answer:
    n_classes = len(session.setup.inputs.classes)
    by_part = np.array(
        [np.bincount(session.rows(part).labels + 1, minlength=n_classes + 1) for part in Part]
    )
    labels = session.rows(Part.TRAIN).labels + 1
    present, level_counts, rule_errors = [], [], []
    for feature, column in _columns(session, min_patients):
        present.append(column.count())
        if isinstance(feature, Category):
            groups = positions(column, feature.levels) + 1
            level_counts += list(np.bincount(groups, minlength=len(feature.levels) + 1)[1:])
        else:
            groups = _bins(to_numbers(column))
        rule_errors.append(_rule_errors(groups, labels))
    return {
        "rows": by_part[:, 1:],
        "unlabelled": session.cohort.unlabelled,
        "unknown_labels": by_part[:, 0].sum(),
        "present": np.array(present),
        "totals": np.array([values.sum() for values in _observed_numbers(session, min_patients)]),
        "level_counts": np.array(level_counts),
        "rule_errors": np.array(rule_errors),
        "guess_errors": _rule_errors(np.zeros_like(labels), labels),
    }


def _bins(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """A bin for each value if there are few, else for each quantile; gaps get the last."""
    observed = np.sort(values[~np.isnan(values)])
    edges = observed[np.diff(observed, prepend=-np.inf) > 0]
    if len(edges) > _RULE_BINS:
        edges = observed[np.linspace(0, len(observed) - 1, _RULE_BINS + 1).astype(int)[1:]]
    # Among so few edges, comparing with each is quicker than searching.
    bins = np.full(len(values), len(edges), np.uint8)
    for edge in edges:
        bins -= (values <= edge).view(np.uint8)
    return bins.astype(np.intp)


def _rule_errors(groups: NDArray[np.intp], labels: NDArray[np.intp]) -> int:
    """Rows that the other rows of their group would outvote or tie (leave-one-out errors)."""
    if not len(labels):
        return 0
    width = int(labels.max()) + 2
    cells = np.bincount(groups * width + labels, minlength=(int(groups.max()) + 1) * width)
    runner_up, winner = np.sort(cells.reshape(-1, width), axis=1)[:, -2:].T
    return int(len(labels) - winner[winner - 1 > runner_up].sum())


def _by_number(session: Session, array: NDArray[np.float64], *shape: None) -> NDArray[np.float64]:
    numbers = sum(isinstance(feature, Number) for feature in session.setup.inputs.features)
    if not fits(array, "f", numbers, *shape):
        raise RefusalError(Reason.REQUEST, "A request does not fit the study's numeric features.")
    return array


def spread(session: Session, request: Spread, min_patients: int) -> Answer:
    present, deviations, squares = [], [], []
    for values, centre in zip(
        _observed_numbers(session, min_patients),
        _by_number(session, request.arrays["centre"]),
        strict=True,
    ):
        present.append(len(values))
        deviations.append((values - centre).sum())
        squares.append(np.square(values - centre).sum())
    return {
        "present": np.array(present),
        "deviations": np.array(deviations),
        "squares": np.array(squares),
    }


def count_below(session: Session, request: CountBelow, min_patients: int) -> Answer:
    present, below = [], []
    for values, cuts in zip(
        _observed_numbers(session, min_patients),
        _by_number(session, request.arrays["cuts"], None, None),
        strict=True,
    ):
        present.append(len(values))
        below.append(np.searchsorted(np.sort(values), cuts, side="right"))
    return {"present": np.array(present), "below": np.array(below)}
