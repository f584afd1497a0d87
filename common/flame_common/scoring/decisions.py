"""What acting on the model would do: at its own decision, and at any threshold of risk."""

import numpy as np

from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import score_positions
from flame_common.scoring.figures import DecisionCurve, rounded
from flame_common.scoring.uncertainty import LEAST_SQUARES, Estimate, wald, wilson_interval

_STEPS = 50
_LAST_THRESHOLDS = np.array([0.05, 0.1, 0.25, 0.5, 1])
_ODDS_WORTH_SHOWING = 5  # times the odds of the class among all rows


def decision_rates(confusion: Floats, index: int, rows_a_patient: float) -> dict[str, Estimate]:
    """For one class against the rest, with Wilson's intervals. A share of no rows is left out."""
    rows, own, flagged = confusion.sum(), confusion[index].sum(), confusion[:, index].sum()
    found = confusion[index, index]
    cleared = rows - own - flagged + found
    shares = {
        "sensitivity": (found, own),
        "specificity": (cleared, rows - own),
        "ppv": (found, flagged),
        "npv": (cleared, rows - flagged),
    }
    return {
        name: Estimate(
            float(right / of), list(wilson_interval(right / rows_a_patient, of / rows_a_patient))
        )
        for name, (right, of) in shares.items()
        if of
    }


def decision_curve(
    knots: Floats, shares: Floats, totals: Floats, patients: float, noise: float
) -> DecisionCurve:
    """Net benefit (Vickers and Elkin, 2006), from the `shares` [side, knot] below the `knots`.

    It needs no sum of its own. `noise` is that in a histogram's count.
    """
    rows, rate = totals.sum(), totals[1] / totals.sum()
    worth = _ODDS_WORTH_SHOWING * rate / (_ODDS_WORTH_SHOWING * rate + 1 - rate)
    last = _LAST_THRESHOLDS[np.searchsorted(_LAST_THRESHOLDS, worth)]
    thresholds = np.arange(1, _STEPS + 1) * last / _STEPS
    thresholds = thresholds[thresholds < 0.95]  # the weight of a false alarm has no limit at 1
    harm, at = thresholds / (1 - thresholds), score_positions(thresholds)
    false, true = (
        (1 - np.interp(at, knots, below)) * total / rows
        for below, total in zip(shares, totals, strict=True)
    )
    benefit = true - harm * false
    variances = np.maximum(true + harm**2 * false - benefit**2, LEAST_SQUARES / patients) / patients
    variances += (1 + harm**2) * len(knots) / 4 * (noise / rows) ** 2  # of a cumulative count
    low, high = np.transpose([each.interval for each in map(wald, benefit, variances)])
    return {
        "thresholds": rounded(thresholds),
        "net_benefit": rounded(benefit),
        "low": rounded(low),
        "high": rounded(high),
        "treat_all": rounded(rate - harm * (1 - rate)),
    }
