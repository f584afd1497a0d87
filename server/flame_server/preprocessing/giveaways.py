"""Target leakage: a rule on one feature has under a sixth of the baseline's error."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.preprocessing import BY_CLASS_BOUND, n_groups
from flame_common.protocol.requests import Setup
from flame_common.protocol.sums import above_noise

Floats = NDArray[np.float64]
_FEWEST_ERRORS, _ERRORS_LEFT = 10, 1 / 6


def find_giveaways(setup: Setup, by_class: Floats, rows: float) -> Iterator[str]:
    """A warning for each such feature, from the noisy counts of each class in its groups."""
    features, noise = setup.inputs.features, BY_CLASS_BOUND * max(setup.cell_noise, 0.5)
    groups = np.split(by_class, np.cumsum(list(map(n_groups, features)))[:-1])
    for feature, noisy in zip(features, groups, strict=True):
        # A lone patient in a group is no evidence of a rule.
        counts = above_noise(noisy, noise, deviations=2)
        wrong, by_guessing = rows - counts.max(axis=1).sum(), rows - counts.sum(axis=0).max()
        if _blanks_tell_a_class(counts[-1], noisy[:-1].sum(axis=0).clip(0)):
            how = ", by where it is blank"
        elif _is_giveaway(wrong, by_guessing):
            how = ""
        else:
            continue
        yield (
            f"'{feature.name}' alone all but gives '{setup.cohort.target}' away{how}. If it is "
            "not known at the time of prediction, leave it out with --ignore."
        )


def _is_giveaway(wrong: float, by_guessing: float) -> bool:
    return by_guessing >= _FEWEST_ERRORS and wrong < by_guessing * _ERRORS_LEFT


def _blanks_tell_a_class(blank: Floats, given: Floats) -> bool:
    """Whether some classes are blank and the rest are not. Each array counts rows by class."""
    is_blank, sizes = blank > given, blank + given
    by_guessing = min(sizes[is_blank].sum(), sizes[~is_blank].sum())
    return _is_giveaway(np.minimum(blank, given).sum(), by_guessing)
