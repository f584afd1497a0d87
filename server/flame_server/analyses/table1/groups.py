"""Which outcomes get a column of Table 1, and how much noise each column needs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.table1 import CAUTION, MAX_GROUPS, Caution
from flame_common.data.splits import Part
from flame_common.protocol.requests import Scope
from flame_common.protocol.sums import Totals


@dataclass(frozen=True)
class Groups:
    of_strata: tuple[int, ...]
    patients: NDArray[np.int64]
    cautions: tuple[Caution, ...]
    overall_caution: Caution


def fewest_described(scope: Scope) -> int:
    """The patients that a column, a mean or a quartile needs."""
    return 2 * scope.min_patients


def plan_groups(strata: Totals, scope: Scope, *, sites_differ: bool) -> Groups:
    """`strata` are the totals of `CountStrata`. Other sums were over other sites if they differ."""
    layers, repeated = strata["patients"], np.rint(strata["repeated"])
    groups = _joined(layers.sum(axis=0), np.rint(strata["sites"]), scope)

    def caution(*differences: float) -> Caution:
        is_exposed = any(0 < patients < scope.min_patients for patients in differences)
        return CAUTION if sites_differ or is_exposed else 1

    # The linear member sums each class's rows in one, two or all three parts. Table 1 less such a
    # sum is the other parts, and the further rows of any patients who have several.
    cautions = []
    for group in groups:
        own = layers[:, group].sum(axis=1)
        cautions.append(caution(*own[1:], 0 if own[Part.TEST] else repeated[group].sum()))
    of_strata = {stratum: at for at, group in enumerate(groups) for stratum in group}
    return Groups(
        of_strata=tuple(of_strata[stratum] for stratum in sorted(of_strata)),
        patients=np.array([layers[:, group].sum() for group in groups], np.int64),
        cautions=tuple(cautions),
        # Only the training rows of all classes together were counted in decimal ranges before.
        overall_caution=caution(layers[1:].sum() + repeated.sum()),
    )


def _joined(
    patients: NDArray[np.float64], sites: NDArray[np.float64], scope: Scope
) -> list[list[int]]:
    """Strata too small or too local for a column share one, which takes in the next smallest
    until it passes too: the overall column less the others would give it away.
    """

    def passes(group: list[int]) -> bool:
        is_large = patients[group].sum() >= fewest_described(scope)
        return bool(is_large and sites[group].max() >= min(scope.min_sites, sites.max()))

    by_size = np.argsort(-patients, kind="stable").tolist()
    alone = [stratum for stratum in by_size if passes([stratum])]
    rest = [stratum for stratum in by_size if stratum not in alone]
    while alone and (
        len(alone) + bool(rest) > MAX_GROUPS or (patients[rest].any() and not passes(rest))
    ):
        rest.append(alone.pop())
    groups = [[stratum] for stratum in sorted(alone)]
    if groups and not patients[rest].any():
        groups[0] += rest  # classes that nobody has
        return groups
    return [*groups, sorted(rest)]
