"""Signs that the rows which share a value in some column are one patient's.

Rows of a group are compared with each other, and with a row of the next group. What follows from
a measurement, as an age band does from age, is as alike in the next group, and so is no sign.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Cells = NDArray[np.float64]  # numbers, or codes for text; NaN where missing

FEWEST_GROUPS = 10
_MOST_GROUPS, _MOST_PAIRS = 400, 6  # that are looked at, and in each of them
_SMALL_GROUP = 30  # rows; a larger one is as likely a hospital's or a doctor's


@dataclass(frozen=True)
class Signs:
    is_small: bool  # the typical row's group is
    is_together: bool  # each group's rows follow one another
    fixed: int  # columns that stay the same within a group, as sex and height do
    has_counter: bool  # a column's values recur among groups but not in one, as visit numbers do
    is_alike: bool  # a column varies less within a group than between groups, as weight does


def signs_of(groups: Indices, others: Sequence[Cells]) -> Signs | None:
    """`groups` numbers each row's value in ascending order, with -1 for none. Returns None if
    too few values repeat to tell.
    """
    rows = np.flatnonzero(groups >= 0)
    groups = groups[rows]
    sizes = np.bincount(groups)
    repeated = np.flatnonzero(sizes[:-1] > 1)
    if len(repeated) < FEWEST_GROUPS or not others:
        return None
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    is_together = len(starts) - len(sizes) < 0.1 * len(repeated)
    if is_together:  # the next group is then the next in the file, whatever that is sorted by
        groups = np.cumsum(np.diff(groups, prepend=-1) != 0) - 1
        repeated = np.flatnonzero(np.bincount(groups)[:-1] > 1)
    chosen = repeated[:: len(repeated) // _MOST_GROUPS + 1]
    is_near = np.isin(groups, [chosen, chosen + 1], kind="table")
    order = np.argsort(groups[is_near], kind="stable")
    rows, ordered = rows[is_near][order], groups[is_near][order]

    def steps(start: Indices, end: Indices) -> Cells:
        return np.array([cells[rows[end]] - cells[rows[start]] for cells in others])

    first, last = np.searchsorted(ordered, chosen), np.searchsorted(ordered, chosen + 1) - 1
    early = first[:, None] + np.arange(_MOST_PAIRS)
    group, _ = np.nonzero(early < last[:, None])
    early = early[early < last[:, None]]
    to_next = steps(last, last + 1)
    counters = _are_counters(steps(early, early + 1), steps(early, last[group] + 1), len(chosen))
    return Signs(
        is_small=bool(sizes @ sizes <= _SMALL_GROUP * len(groups)),
        is_together=is_together,
        fixed=int(_are_fixed(steps(first, last), to_next).sum()),
        has_counter=bool(counters.any()),
        is_alike=bool(_are_alike(steps(last - 1, last), to_next).any()),
    )


# Each of these takes differences within groups and between them, with a row for each column and
# NaN where a cell is missing.


def _are_fixed(within: Cells, between: Cells) -> NDArray[np.bool_]:
    rises, falls = (between > 0).sum(axis=1), (between < 0).sum(axis=1)
    changes = (rises + falls) / np.maximum((~np.isnan(between)).sum(axis=1), 1)
    pairs = (~np.isnan(within)).sum(axis=1)
    slips = (np.abs(within) > 0).sum(axis=1) / np.maximum(pairs, 1)
    # A band or a logarithm of the grouping column moves one way, or seldom.
    goes_both_ways = np.minimum(rises, falls) >= np.maximum(3, (rises + falls) / 4)
    is_unrelated = goes_both_ways & (changes > 0.15)
    is_beyond_chance = pairs * -np.log1p(-np.minimum(changes, 0.9)) > 14
    return np.asarray(is_unrelated & is_beyond_chance & (slips <= 0.1 * changes))


def _are_counters(within: Cells, between: Cells, n_groups: int) -> NDArray[np.bool_]:
    is_known = ~np.isnan(within + between)
    recurs = ((between == 0) & is_known).sum(axis=1)
    enough = np.clip(0.7 * n_groups, FEWEST_GROUPS, 40)
    return np.asarray((recurs >= enough) & ((within == 0).sum(axis=1) <= recurs / 20))


def _are_alike(within: Cells, between: Cells) -> NDArray[np.bool_]:
    """A sign test, at 4.5 standard deviations."""
    nearer = (np.abs(within) < np.abs(between)).sum(axis=1)
    further = (np.abs(within) > np.abs(between)).sum(axis=1)
    is_significant = nearer - further > 4.5 * np.sqrt(nearer + further)
    # A column that only rises within groups may just be the second by which the file is sorted.
    varies = np.minimum((within > 0).mean(axis=1), (within < 0).mean(axis=1)) > 0.1
    return np.asarray(is_significant & varies & (nearer > 2 * further))
