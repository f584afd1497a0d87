"""What acting on the model would do: at its own decision, and at any threshold of risk."""

import numpy as np

from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import score_positions
from flame_common.scoring.figures import DecisionCurve, rounded
from flame_common.scoring.uncertainty import LEAST_SQUARES, Estimate, wald, wilson_interval

_STEPS = 50
_LAST_THRESHOLDS = np.array([0.05, 0.1, 0.25, 0.5, 1])
_ODDS_WORTH_SHOWING = 5  # times the odds of the class among all rows


def decision_rates(
    confusion: Floats, index: int, rows_a_patient: float, noise: Floats | float = 0
) -> dict[str, Estimate]:
    """For one class against the rest, with Wilson's intervals. A share of no rows is left out.

    `noise` is the standard deviation in each count.
    """
    sides = np.eye(2)[(np.arange(len(confusion)) == index).astype(int)]
    counts = sides.T @ confusion @ sides
    variances = sides.T @ (np.ones_like(confusion) * noise**2) @ sides
    cells = {  # where it is right, and where wrong
        "sensitivity": ((1, 1), (1, 0)),
        "specificity": ((0, 0), (0, 1)),
        "ppv": ((1, 1), (0, 1)),
        "npv": ((0, 0), (1, 0)),
    }
    rates = {}
    for name, (right, wrong) in cells.items():
        if of := counts[right] + counts[wrong]:
            share, patients = float(counts[right] / of), of / rows_a_patient
            blur = np.sqrt((1 - share) ** 2 * variances[right] + share**2 * variances[wrong]) / of
            rates[name] = Estimate(share, list(wilson_interval(share * patients, patients, blur)))
    return rates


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
