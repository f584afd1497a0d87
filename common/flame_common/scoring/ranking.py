"""How well each class's probability ranks its own rows above the others: AUCs and curves."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flame_common.computations.evaluation import Placements, Score, ScoreHistograms
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Ask
from flame_common.scoring import curves
from flame_common.scoring.auc import Auc, Distributions, corrected_auc, histogram_auc
from flame_common.scoring.figures import Curves

# Each pass moves the bins to where the scores crowd together.
_MOST_PASSES = 5
_MOST_EXACT_PASSES = 2


@dataclass(frozen=True)
class Ranking:
    aucs: list[Auc]  # of each model
    curves: Curves  # of the fused model


def rank_classes(
    ask: Ask,
    score: Score,
    ranked: list[int],
    supports: Floats,
    patients: Floats,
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
    sums = ask(Placements(arrays=arrays, n_bands=curves.calibration_bands(rows), **fields))

    def curves_of(functions: Floats, totals: Floats, bands: Floats, offsets: Floats) -> Curves:
        calibration = curves.calibration_points(bands, offsets, cell_noise)
        histogram = np.diff(functions) * totals[:, None]
        return curves.class_curves(histogram, calibration, cell_noise)

    rankings = {}
    for c in ranked:
        totals, fused = np.maximum(sums[f"totals {c}"], 1), known[c].shares[-1]
        by_model = zip(known[c].shares, sums[f"sums {c}"], sums[f"squares {c}"], strict=True)
        aucs = [corrected_auc(f, s, q, totals, patients[c], pooled_noise) for f, s, q in by_model]
        bands, offsets = sums[f"bands {c}"], sums[f"offsets {c}"]
        if is_mirrored:
            mirror = 1 - np.flip(fused), np.flip(totals), np.flip(bands), -np.flip(offsets)
            rankings[0] = Ranking(aucs, curves_of(*mirror))
        rankings[c] = Ranking(aucs, curves_of(fused, totals, bands, offsets))
    return rankings


def rank_from_histograms(histograms: Floats, noise: float) -> dict[int, Ranking]:
    """From the one release that ε pays for. A class that noise leaves no rows is left out."""
    rankings = {}
    for index, by_model in enumerate(histograms.swapaxes(0, 1)):
        if (by_model.sum(axis=2) > 0).all():
            calibration = curves.calibration_of_histogram(by_model[-1], noise)
            rankings[index] = Ranking(
                [histogram_auc(histogram, noise) for histogram in by_model],
                curves.class_curves(by_model[-1], calibration, noise),
            )
    return rankings
