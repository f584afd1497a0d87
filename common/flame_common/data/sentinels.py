"""Numbers that stand for a missing value, such as -4 or 999, and would otherwise be trained on.

A value counts as such a code only if it looks like one, recurs, and lies far from the others.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.cohort import PART_COLUMN, Cohort
from flame_common.data.columns import Kind
from flame_common.errors import FlameError
from flame_common.system.terminal import some
from flame_common.tables.missing import codes_by_column

Floats = NDArray[np.float64]
# 99, 888.8, 99.99, 997, 9998, -999 and the like; or -1 to -9
_CODE = re.compile(r"-?(([6-9])\2+(\.\2+)?|9+[5-8](\.9+)?)|-[1-9]")
_FEWEST_REPEATS, _FEWEST_OTHERS = 3, 10
_MANY_VALUES = 10  # distinct ones; fewer say little about where the next could lie
_MOST_CODES = 6  # at each end of a column


class SentinelError(FlameError):
    def __init__(self, source: str, codes: Mapping[str, Sequence[str]]) -> None:
        found = some([f"'{name}' has {' and '.join(own)}" for name, own in codes.items()], 20)
        self.column, first = next(iter(codes.items()))
        super().__init__(
            f"In {source}, {found}: each recurs far from its column's other values, like a code "
            "for a missing value. List such codes under `missing`, as in "
            f"`missing: {{{self.column}: [{', '.join(first)}]}}`, or under `real_values` if they "
            "are measurements."
        )


def check_sentinels(
    cohort: Cohort,
    real: Sequence[str] | Mapping[str, Sequence[str]],
    is_withheld: Callable[[str], bool] = lambda name: False,
) -> None:
    """Raise if a feature, a rule's column or an outcome holds a code that is not `real`."""
    if PART_COLUMN in cohort.table:  # a simulated site's share of a table that was checked whole
        return
    columns = {n: cohort.measured[n] for n, kind in cohort.kinds.items() if kind is Kind.NUMBER}
    if (screening := cohort.screening) and not cohort.settings.isolates_patients:
        columns |= screening.compared  # a rule would take a code for a very low or high value
    if cohort.outcome_kind != "classes":
        name = cohort.column(cohort.settings.outcome.time or cohort.settings.target, "").name
        columns[str(name)] = pd.Series(cohort.values)
    found = {}
    for name, listed in codes_by_column(list(columns), real).items():
        codes = np.array(find_sentinels(columns[name].to_numpy()))
        if len(codes := codes[~listed.among_numbers(codes)]) and not is_withheld(name):
            found[name] = [_spelt(code) for code in codes]
    if found:
        raise SentinelError(cohort.source, found)


def find_sentinels(column: Floats) -> list[float]:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    n_low, n_high = _n_like_codes(values[values < 0]), _n_like_codes(values[values > 0][::-1])
    # The innermost of the values that look like codes may be real, as an age of 88 is beside 999.
    for low in range(n_low, 0, -1):
        rest = slice(low, len(values) - n_high)
        if _stands_apart(values[low - 1], counts[:low].sum(), values[rest], counts[rest].sum()):
            break
    else:
        low = 0
    for high in range(len(values) - n_high, len(values)):
        rest = slice(low, high)
        if _stands_apart(values[high], counts[high:].sum(), values[rest], counts[rest].sum()):
            break
    else:
        high = len(values)
    return [*values[:low].tolist(), *values[high:].tolist()]


def _spelt(value: float) -> str:
    # Seven digits, since a file of single precision holds 888.8 as 888.79999.
    return f"{value:.0f}" if value.is_integer() else f"{value:.7g}"


def _n_like_codes(outermost_first: Floats) -> int:
    is_like = [bool(_CODE.fullmatch(_spelt(value))) for value in outermost_first[:_MOST_CODES]]
    return [*is_like, False].index(False)


def _stands_apart(code: float, repeats: int, others: Floats, n_others: int) -> bool:
    """`others` are the column's other distinct values, in order."""
    if repeats < _FEWEST_REPEATS or n_others < _FEWEST_OTHERS or len(others) < 2:
        return False
    distance, width = np.abs(others - code).min(), others[-1] - others[0]
    if code < 0 <= others[0]:  # in a column that is never negative, a short way is far
        return bool(distance >= 3 * np.median(np.diff(others)))
    ranges_away = 0.5 if len(others) >= _MANY_VALUES else 2
    return bool(distance > max(ranges_away * width, abs(code) / 4))
