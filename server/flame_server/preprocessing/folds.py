"""Whether a study is cross-validated, and the rows that each of its models then has."""

from typing import NamedTuple

import numpy as np

from flame_common.computations.preprocessing import CountParts
from flame_common.computations.together import Together, own_part
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.protocol.sums import Totals
from flame_common.study.file import update
from flame_server.federation.federation import Federation

# Beyond it, a fifth of the patients gives narrow intervals in a sixth of the time.
_MOST_PATIENTS = 20_000
_FOLDS_FOR_FEWEST = 4  # with fewer folds the validation rows are less than a whole one
Counts = dict[str, tuple[int, ...]]


class Folds(NamedTuple):
    census: Totals  # of the delivered model
    rows: tuple[Counts, ...] = ()  # of each fold; none if there is one split
    warnings: tuple[str, ...] = ()


def rows_by_part(census: Totals) -> Counts:
    return {part.name.lower(): tuple(map(int, census["rows"][part])) for part in Part}


def settle_folds(federation: Federation, census: Totals) -> Folds:
    """Put the number of folds in the federation's scope."""
    setup, split = federation.setup, federation.setup.cohort.split
    if not setup.cohort.is_folded:
        return Folds(census)

    def count(folds: int, sites: tuple[str, ...] = ()) -> list[Totals]:
        federation.use_schema(setup.inputs, update(setup.scope, folds=folds, fold_sites=sites))
        totals = federation.sum(Together.of(dict.fromkeys(range(folds), CountParts())))
        return [own_part(fold, totals) for fold in range(folds)]

    if not split.folds and census["patients"].sum() > _MOST_PATIENTS:
        return Folds(census | count(1)[0])
    fewest, classes = setup.scope.min_patients, np.array(setup.inputs.classes)
    is_learnt = census["patients"][Part.TRAIN] >= fewest
    if split.folds == "sites":
        by_fold = count(len(federation.sites), federation.sites)
        for site, fold in zip(federation.sites, by_fold, strict=True):
            if np.count_nonzero(fold["patients"][Part.TRAIN]) < min(2, len(classes)):
                raise FlameError(
                    f"Without {site}, fewer than two classes are left to learn from. "
                    "Give split.folds a number."
                )
        return Folds(census, tuple(map(rows_by_part, by_fold)))
    by_fold = count(split.n_folds)
    # Two models' sums differ by one fold, or by the validation rows.
    pieces = [Part.TEST, Part.VALIDATION] if split.validation else [Part.TEST]
    least = np.min([fold["patients"][pieces] for fold in by_fold], axis=(0, 1))
    if not (is_thin := is_learnt & (least < fewest)).any():
        return Folds(census, tuple(map(rows_by_part, by_fold)))
    warning = (
        f"The study has one split and no cross-validation, so its figures rest on few patients. "
        f"In {split.n_folds} folds, sums over fewer than {fewest} patients of "
        f"'{classes[is_thin][0]}' could be found by subtraction."
    )
    if split.n_folds != _FOLDS_FOR_FEWEST:
        warning += f" split.folds={_FOLDS_FOR_FEWEST} needs the fewest patients."
    return Folds(census | count(1)[0], warnings=(warning,))
