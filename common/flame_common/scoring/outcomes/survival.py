"""A survival model's figures, from life tables whose intervals hold many patients."""

from typing import Any

import numpy as np

from flame_common.computations import outcome_figures as requests
from flame_common.data.outcomes import Survival
from flame_common.numerics.counts import nearest_counts
from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import SCORE_BINS, probabilities_at
from flame_common.protocol.requests import Ask
from flame_common.scoring.outcomes import horizons, incidence
from flame_common.scoring.outcomes.concordance import c_indices
from flame_common.scoring.outcomes.figures import OF_A_HORIZON, Sample, stored
from flame_common.scoring.outcomes.follow_up import LifeTable, share_of_pairs, spaced
from flame_common.scoring.outcomes.ranks import find_ranks
from flame_common.scoring.uncertainty import Estimate

_EVENTS_A_BIN, _FEWEST_BINS, _MOST_FINE_BINS = 12, 3, 64
_PARTS_WITHOUT_NOISE = 8  # of each of the model's intervals, for rows at hand
_MOST_INTERVALS = 30  # with noise, since each adds some


def name_of(horizon: float) -> str:
    return f"{horizon:.12g}"


def no_figures() -> dict[str, Any]:
    found = stored(dict.fromkeys(("c_index", *OF_A_HORIZON)))
    return found | {"mean_risk": None, "by_horizon": {}}


def score_survival(
    ask: Ask, about: requests.CountScored, outcome: Survival, sample: Sample
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Each model's figures, and the further keys of `OutcomeFigures`."""
    cuts, leaving, scored = _life_table(ask, about, outcome, sample)
    events = sample.totals[1] / sample.rows_a_patient
    n_bins = int(np.clip(events // _EVENTS_A_BIN, _FEWEST_BINS, requests.MOST_BINS))
    fields: dict[str, Any] = {"members": about.members, "n_bins": n_bins}
    arrays = about.arrays | find_ranks(ask, about, len(outcome.horizons), sample) | {"cuts": cuts}
    counted = ask(requests.CountByRisk(arrays=arrays, **fields))
    cells, rows = _tidied(counted["leaving"], leaving), max(float(counted["rows"]), 1)
    shares = cells / max(cells[-1].sum(), 1)
    pairing = requests.ConcordantPairs(arrays=arrays | {"shares": shares}, **fields)
    c_index = c_indices(pairing, ask(pairing), counted, sample)

    pairs, noise = counted["mixed pairs"], sample.cell_noise
    overlap = share_of_pairs(pairs[1], pairs[0], 0.5, noise).clip(0, 1)
    everyone, bins = LifeTable(leaving, overlap, noise), counted["leaving"][-1]
    edges = np.interp(
        np.linspace(0, 1, n_bins + 1), *(arrays[n][-1, -1] for n in ("ranks", "knots"))
    )
    names = [name_of(outcome.horizons[column]) for column in scored]
    why = "Too few patients are followed that long, or have had the event since an earlier horizon."
    overall: dict[str, Any] = {
        "horizon": names[-1] if names else None,
        "withheld_horizons": {n: why for n in map(name_of, outcome.horizons) if n not in names},
        "incidence": incidence.incidence_curves(
            everyone, bins, np.array([0, *probabilities_at(edges[1:-1]), 1]), cuts, sample
        ),
        "observed": {},
    }
    if not scored:
        return [_with_c_index(no_figures(), each) for each in c_index], overall

    lasts = np.searchsorted(cuts, np.array(outcome.horizons)[scored]).tolist()
    weights = np.array([everyone.weights(last) for last in lasts])
    arrays |= {"weights": weights, "distributions": horizons.distributions(cells, weights, lasts)}
    n_fine = SCORE_BINS
    if noise:
        n_fine = int(np.clip(2 * events // _EVENTS_A_BIN, 2 * _FEWEST_BINS, _MOST_FINE_BINS))
    request = requests.HorizonMoments(arrays=arrays, scored=scored, n_fine=n_fine, **fields)
    moments = horizons.Moments(request, ask(request), sample)
    slopes, observed = horizons.slopes(ask, moments), everyone.estimates(sample.rows_a_patient)

    def figures_at(model: int, at: int) -> dict[str, Any]:
        expected = float(np.clip(counted["risks"][model, scored[at]] / rows, 0, 1))
        is_seen = expected * rows > 3 * sample.pooled_noise
        estimates = {
            "roc_auc": moments.auc(model, at),
            "brier": moments.brier(model, at),
            "observed_expected": observed[lasts[at]].times(1 / expected) if is_seen else None,
            "calibration_slope": slopes[model][at],
        }
        return stored(estimates) | {"mean_risk": expected}

    models = []
    for model, own in enumerate(c_index):
        by_horizon = {name: figures_at(model, at) for at, name in enumerate(names)}
        models.append(_with_c_index(by_horizon[names[-1]] | {"by_horizon": by_horizon}, own))
    points = incidence.calibration_points(
        [LifeTable(counts, overlap, noise) for counts in bins],
        counted["bin rows"],
        counted["bin risks"][:, scored],
        lasts,
        sample,
    )
    overall["curves"] = {
        name: {"calibration": points[at], "decision": moments.decisions(at)}
        for at, name in enumerate(names)
    }
    overall["observed"] = {
        name: observed[last]._asdict() | {"at_risk": round(everyone.reaching[last + 1])}
        for name, last in zip(names, lasts, strict=True)
    }
    return models, overall


def _with_c_index(figures: dict[str, Any], c_index: Estimate | None) -> dict[str, Any]:
    own = stored({"c_index": c_index})
    return figures | own | {"intervals": figures["intervals"] | own["intervals"]}


def _tidied(cells: Floats, leaving: Floats) -> Floats:
    """[model, bin, class, interval]: not negative, and adding up over the bins to `leaving`."""
    return np.moveaxis(nearest_counts(np.moveaxis(cells, 1, -1), leaving.clip(0)), -1, 1)


def _life_table(
    ask: Ask, about: requests.CountScored, outcome: Survival, sample: Sample
) -> tuple[Floats, Floats, list[int]]:
    """The cuts, the counts [class, interval], and the positions of the horizons that are scored.

    Besides horizons, times are parted only where the model's own intervals end, so that no short
    range shows by difference. The training rows say which of those are worth asking about.
    """
    ends, wanted = np.array(outcome.ends), np.array(outcome.horizons)
    least = max(2 * sample.fewest, sample.totals.sum() / _MOST_INTERVALS)
    if sample.cell_noise:
        cuts = np.union1d(ends, wanted)
        hazards = np.sum([*outcome.hazards, outcome.censoring], axis=0)
        expected = -sample.totals.sum() * np.expm1(-outcome.elapsed(cuts) @ hazards)
        *earlier, last = np.searchsorted(cuts, wanted).tolist()
        kept = spaced(earlier[::-1], expected, sample.fewest, [last])
        cuts = cuts[spaced(np.searchsorted(cuts, ends[::-1]), expected, least, kept)]
    else:
        parts = np.arange(1, _PARTS_WITHOUT_NOISE * len(ends) + 1) / _PARTS_WITHOUT_NOISE
        cuts = np.union1d(np.interp(parts, np.arange(len(ends) + 1), [0, *ends]), wanted)
        least = sample.fewest
    request = requests.CountLeaving(arrays=about.arrays | {"cuts": cuts}, members=about.members)
    sums = ask(request)
    surplus = (sums["leaving"].sum(axis=1) - sums["totals"]) / request.n_intervals  # of noise
    counts = (sums["leaving"] - surplus[:, None]).cumsum(axis=1)

    left, is_horizon = counts.sum(axis=0), np.isin(cuts, wanted)
    is_followed = left[-1] - left[:-1] >= sample.fewest
    of_horizons = spaced(np.flatnonzero(is_horizon & is_followed)[::-1], counts[1], sample.fewest)
    others = np.flatnonzero(is_followed & (np.isin(cuts, ends) | (not sample.cell_noise)))
    kept = spaced(others[::-1], left, least, of_horizons) or [len(cuts) - 1]
    scored = np.searchsorted(wanted, cuts[of_horizons]).tolist()
    return cuts[kept], np.diff(counts[:, [*kept, -1]], prepend=0), scored
