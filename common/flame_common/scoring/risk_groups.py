"""A calibration curve: predicted against observed risk, in groups by quantiles of risk."""

import numpy as np

from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import probabilities_at
from flame_common.scoring.figures import CalibrationPoints, rounded
from flame_common.scoring.uncertainty import wilson_interval

_FEWEST_GROUPS, _MOST_GROUPS = 3, 10
_ROWS_IN_A_GROUP, _EVENTS_IN_A_GROUP = 20, 5  # on average, at least
_MOST_HALVINGS = 4
_CROWDED = 1 / 3  # of a side's rows
_FEWEST_ROWS = 5  # behind a point


def group_edges(knots: Floats, shares: Floats, totals: Floats) -> Floats:
    """Risks from 0 to 1 that part the rows evenly. `shares` [side, knot] lie below the `knots`.

    Most of a rare class would be in the last group, so that is halved until they are not.
    """
    rows, below = totals.sum(), totals @ shares / totals.sum()
    most = min(rows / _ROWS_IN_A_GROUP, totals.min() / _EVENTS_IN_A_GROUP)
    n_groups = int(np.clip(round(most), _FEWEST_GROUPS, _MOST_GROUPS))
    quantiles = list(np.arange(1, n_groups) / n_groups)
    for side in (0, 1):  # the other rows crowd at the low end, and the class's own at the high
        for tail in 0.5 ** np.arange(_MOST_HALVINGS) / n_groups:
            held = abs(side - np.interp(abs(side - tail), below, shares[side]))
            is_enough = held * totals[side] >= 4 * _EVENTS_IN_A_GROUP
            if held > max(_CROWDED, 3 * tail) and is_enough and tail * rows >= 2 * _ROWS_IN_A_GROUP:
                quantiles.append(abs(side - tail / 2))
    return np.unique([0, *probabilities_at(np.interp(quantiles, below, knots)), 1])


def calibration_points(
    edges: Floats, counts: Floats, offsets: Floats, noise: Floats | float, rows_a_patient: float = 1
) -> CalibrationPoints:
    """`counts` are [side, group], each with the standard deviation `noise`.

    `offsets` are the summed distances of a group's risks from the middle between its `edges`.
    """
    rows, noises = counts.sum(axis=0), np.broadcast_to(noise, len(offsets))
    kept = rows >= _FEWEST_ROWS + 3 * np.sqrt(2) * noises
    rows, low, high = rows[kept], edges[:-1][kept], edges[1:][kept]
    observed = np.clip(counts[1, kept] / rows, 0, 1)
    blur = noises[kept] * np.hypot(observed, 1 - observed) / rows
    intervals = [
        wilson_interval(share * patients, patients, deviation)
        for share, patients, deviation in zip(observed, rows / rows_a_patient, blur, strict=True)
    ]
    return {
        "predicted": rounded(np.clip((low + high) / 2 + offsets[kept] / rows, low, high)),
        "observed": rounded(observed),
        "low": rounded([each[0] for each in intervals]),
        "high": rounded([each[1] for each in intervals]),
        "rows": np.rint(rows).astype(int).tolist(),
    }
