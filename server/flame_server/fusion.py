"""Choosing the members' weights on validation rows."""

from dataclasses import dataclass
from itertools import product
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.model import Member, Model
from flame_common.requests import Sweep
from flame_common.study import FusionSettings, Study
from flame_common.sums import Totals
from flame_server.federation import Federation
from flame_server.genetic import evolve
from flame_server.metrics import label_metrics
from flame_server.privacy_plan import noise_in_total

Floats = NDArray[np.float64]
_MOST_CANDIDATES = 250
_MOST_PRIVATE_CANDIDATES = 6  # the noise grows with the root of their number
_SMOOTHING = 0.05  # in units of weight
_MARGIN = 2.0  # standard errors; more than a single test would need, as the mix is the best of many


@dataclass(frozen=True)
class Fusion:
    weights: dict[Member, float]
    record: dict[str, Any]  # how they were chosen, for metrics.json


def candidate_weights(n_members: int, most: int = _MOST_CANDIDATES) -> Floats:
    """An even lattice of weightings, which the sites score in one request."""
    steps = next(n for n in (100, 20, 10, 4, 2, 1) if comb(n + n_members - 1, n) <= most)
    heads = [head for head in product(range(steps + 1), repeat=n_members - 1) if sum(head) <= steps]
    return np.array([np.divide((*head, steps - sum(head)), steps) for head in heads])


def fuse(federation: Federation, model: Model, study: Study, noise: float) -> Fusion:
    members = list(model.manifest.weights)
    candidates = candidate_weights(
        len(members), _MOST_PRIVATE_CANDIDATES if noise else _MOST_CANDIDATES
    )
    request = Sweep.carrying(model, candidates=candidates.tolist(), noise=noise)
    totals = {name: np.maximum(counts, 0) for name, counts in federation.sum(request).items()}
    # A difference of two noisy counts varies as if this many more rows were discordant.
    totals["discordant"] += (
        2 * noise_in_total(request, model.manifest.inputs, len(federation.sites)) ** 2
    )
    return choose_weights(members, candidates, totals, study.fusion, study.seed)


def choose_weights(
    members: list[Member], candidates: Floats, totals: Totals, settings: FusionSettings, seed: int
) -> Fusion:
    if not totals["confusion"].any():
        even = dict.fromkeys(members, 1 / len(members))
        return Fusion(even, {"reason": "there are no validation rows to choose on"})

    def distances(weights: Floats) -> Floats:
        return np.asarray(np.abs(weights[:, None] - candidates).sum(axis=2) / 2)

    macro_f1 = fitness = label_metrics(totals["confusion"])["macro_f1"]
    if settings.guard:
        # Macro-F1 on a few hundred rows is a noisy step function; prefer a plateau to a spike.
        nearness = np.exp(-0.5 * (distances(candidates) / _SMOOTHING) ** 2)
        fitness = nearness @ macro_f1 / nearness.sum(axis=1)
    fittest, history = evolve(
        lambda weights: fitness[distances(weights).argmin(axis=1)],
        len(members),
        settings,
        np.random.default_rng(seed),
    )
    found = chosen = int(distances(fittest[None]).argmin())
    reason = "found by the genetic algorithm"
    if settings.guard:
        alone = distances(np.eye(len(members))).argmin(axis=1)
        best = int(macro_f1[alone].argmax())
        noise = _paired_error(totals["discordant"][found, best], totals["confusion"][found])
        if macro_f1[found] - macro_f1[alone[best]] <= _MARGIN * noise:
            chosen = int(alone[best])
            reason = "no mix beat the best member by more than validation noise"
    record = {
        "reason": reason,
        "genetic_weights": dict(zip(members, candidates[found].tolist(), strict=True)),
        "best_fitness_by_generation": history,
        "sweep": {"weights": candidates.tolist(), "validation_macro_f1": macro_f1.tolist()},
    }
    return Fusion(dict(zip(members, candidates[chosen].tolist(), strict=True)), record)


def _paired_error(discordant: Floats, confusion: Floats) -> float:
    """McNemar's standard error of a difference in mean recall, which stands in for macro-F1's."""
    support = confusion.sum(axis=1)
    present = support > 0
    return float(np.sqrt((discordant[present] / support[present] ** 2).sum()) / present.sum())
