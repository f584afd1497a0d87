"""What happened in groups of predicted risk: calibration curves, and curves of incidence."""

import numpy as np

from flame_common.numerics.metrics import Floats
from flame_common.scoring.figures import CalibrationPoints, rounded
from flame_common.scoring.outcomes.figures import Incidence, Sample
from flame_common.scoring.outcomes.follow_up import LifeTable, spaced

_MOST_STEPS = 12
_GROUPS = ("low", "middle", "high")
_HARDLY_ANY = 0.1  # of a group are still free of events, so its incidence is all but known


def calibration_points(
    bins: list[LifeTable], rows: Floats, risks: Floats, lasts: list[int], sample: Sample
) -> list[CalibrationPoints]:
    """For the horizon that ends each of `lasts`. `risks` are the bins' sums, as [bin, horizon]."""
    estimates, curves = [table.estimates(sample.rows_a_patient) for table in bins], []
    for last, sums in zip(lasts, risks.T, strict=True):
        shown = [
            at
            for at, table in enumerate(bins)
            if rows[at] >= 2 * sample.fewest
            and (table.reaching[last] >= sample.fewest or table.surviving[last] < _HARDLY_ANY)
        ]
        shown.sort(key=lambda at: sums[at] / rows[at])
        observed = [estimates[at][last] for at in shown]
        points: CalibrationPoints = {
            "predicted": rounded((sums[shown] / rows[shown]).clip(0, 1)),
            "observed": rounded([each.value for each in observed]),
            "low": rounded([each.interval[0] for each in observed]),
            "high": rounded([each.interval[1] for each in observed]),
            "rows": np.rint(rows[shown]).astype(int).tolist(),
        }
        curves.append(points)
    return curves


def incidence_curves(
    everyone: LifeTable, bins: Floats, edges: Floats, cuts: Floats, sample: Sample
) -> dict[str, Incidence]:
    """Of all rows, and of three groups of the `bins`, which lie between the risks `edges`."""
    common = _steps(everyone, sample)

    def curve(table: LifeTable, low: float, high: float) -> Incidence:
        steps, estimates = _steps(table, sample), table.estimates(sample.rows_a_patient)
        # Noise must not make a curve fall, or the number at risk rise.
        values = np.array(
            [[0, 0, 0], *([estimates[s].value, *estimates[s].interval] for s in steps)]
        )
        observed, lows, highs = np.maximum.accumulate(values).T
        at_risk = np.minimum.accumulate(table.reaching[[0, *(step + 1 for step in common)]])
        return {
            "risks": rounded([low, high]),
            "times": [0, *cuts[steps].tolist()],
            "observed": rounded(observed),
            "low": rounded(lows),
            "high": rounded(highs),
            "at_risk": [round(rows) if rows >= sample.fewest else None for rows in at_risk],
        }

    curves = {"all": curve(everyone, 0, 1)}
    firsts = np.rint(np.linspace(0, len(bins), len(_GROUPS) + 1)).astype(int)
    for name, first, end in zip(_GROUPS, firsts[:-1], firsts[1:], strict=True):
        noise = sample.cell_noise * (end - first) ** 0.5
        table = LifeTable(bins[first:end].sum(axis=0), everyone.overlap, noise)
        if table.reaching[0] >= 2 * sample.fewest + 3 * noise * table.counts.size**0.5:
            curves[name] = curve(table, edges[first], edges[end])
    return curves


def _steps(table: LifeTable, sample: Sample) -> list[int]:
    """The intervals at whose ends a curve has a point, with enough events between any two."""
    followed = np.flatnonzero(np.minimum.accumulate(table.reaching)[1:] >= sample.fewest).tolist()
    events = table.counts[1].cumsum()
    least = max(sample.fewest, events[-1] / _MOST_STEPS)
    return spaced(followed[:-1], events, least, followed[-1:])
