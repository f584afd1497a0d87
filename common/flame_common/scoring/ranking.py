"""How well each class's probability ranks its own rows above the others: AUCs and curves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flame_common.computations.evaluation import Placements, Score, ScoreHistograms
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Ask
from flame_common.scoring import curves, risk_groups
from flame_common.scoring.auc import WIDTH_OF_A_TIE, Distributions, corrected_auc
from flame_common.scoring.decisions import decision_curve
from flame_common.scoring.figures import Curves
from flame_common.scoring.uncertainty import Estimate

# Each pass moves the bins to where the scores crowd together.
_MOST_PASSES = 5
_MOST_EXACT_PASSES = 2


@dataclass(frozen=True)
class Ranking:
    aucs: list[Estimate]  # of each model
    curves: Curves  # of the fused model


@dataclass(frozen=True)
class _Counted:
    """What the sums show of the fused model's score for one class."""

    knots: Floats
    shares: Floats  # [side, knot]
    totals: Floats  # [side]
    group_edges: Floats
    groups: Floats  # [side, group]
    offsets: Floats

    def mirrored(self) -> "_Counted":
        """For the other of two classes."""
        return _Counted(
            1 - np.flip(self.knots),
            1 - np.flip(self.shares),
            np.flip(self.totals),
            1 - np.flip(self.group_edges),
            np.flip(self.groups),
            -np.flip(self.offsets),
        )

    def curves(self, patients: int, noise: float) -> Curves:
        rows_a_patient = max(self.totals.sum() / patients, 1)
        calibration = risk_groups.calibration_points(
            self.group_edges, self.groups, self.offsets, noise, rows_a_patient
        )
        histogram = np.diff(self.shares) * self.totals[:, None]
        ties = np.diff(self.knots) <= WIDTH_OF_A_TIE
        found = curves.class_curves(histogram, calibration, noise, ties)
        found["decision"] = decision_curve(self.knots, self.shares, self.totals, patients, noise)
        return found


def rank_classes(
    ask: Ask,
    score: Score,
    ranked: list[int],
    supports: Floats,
    patients: Floats,
    all_patients: int,
    cell_noise: float,
    pooled_noise: float,
) -> dict[int, Ranking]:
    """For the models of `score`, and the classes at `ranked`.

    `supports` are all classes' rows, and `patients` are [class, side].
    """
    if not ranked:
        return {}
    # Of two classes one mirrors the other, and asking for both would let the noise average out.
    is_mirrored = len(supports) == 2
    ranked, rows = [1] if is_mirrored else ranked, supports.sum()
    fields: dict[str, Any] = {"members": score.members, "ranked": ranked}
    sides = np.column_stack([rows - supports, supports])
    known = {c: Distributions(sides[c], score.n_models, cell_noise) for c in ranked}
    for number in range(_MOST_PASSES if cell_noise else _MOST_EXACT_PASSES):
        edges = {f"edges {c}": known[c].next_edges() for c in ranked}
        counts = ask(ScoreHistograms(arrays=score.arrays | edges, **fields))
        for c in ranked:
            totals = np.maximum(counts[f"totals {c}"], 1)
            known[c].add(edges[f"edges {c}"], counts[f"histograms {c}"], totals)
        if number and not any(each.is_crowded for each in known.values()):
            break
    arrays = dict(score.arrays)
    for c in ranked:
        arrays |= {f"edges {c}": known[c].knots, f"distributions {c}": known[c].shares}
        totals = np.maximum(counts[f"totals {c}"], 1)
        fused = known[c].knots[-1], known[c].shares[-1]
        arrays[f"groups {c}"] = risk_groups.group_edges(*fused, totals)
    sums = ask(Placements(arrays=arrays, **fields))

    rankings = {}
    for c in ranked:
        totals = np.maximum(sums[f"totals {c}"], 1)
        by_model = zip(known[c].shares, sums[f"sums {c}"], sums[f"squares {c}"], strict=True)
        aucs = [corrected_auc(f, s, q, totals, patients[c], pooled_noise) for f, s, q in by_model]
        counted = _Counted(
            known[c].knots[-1],
            known[c].shares[-1],
            totals,
            arrays[f"groups {c}"],
            sums[f"groups {c}"],
            sums[f"offsets {c}"],
        )
        if is_mirrored:
            rankings[0] = Ranking(aucs, counted.mirrored().curves(all_patients, cell_noise))
        rankings[c] = Ranking(aucs, counted.curves(all_patients, cell_noise))
    return rankings
