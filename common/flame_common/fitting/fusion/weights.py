"""Choosing the members' weights on validation rows."""

from itertools import product
from math import comb, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import PULL_TO_EVEN, Sweep
from flame_common.fitting.fusion.calibration import LEAST_SLOPE
from flame_common.fitting.fusion.genetic import evolve
from flame_common.model import Model
from flame_common.numerics.metrics import label_metrics
from flame_common.protocol.privacy_plan import noise_in_total
from flame_common.protocol.requests import Ask
from flame_common.protocol.sums import Totals
from flame_common.study import FusionSettings, Study

Floats = NDArray[np.float64]
_MOST_CANDIDATES = 250
_LEAST_WEIGHT = 0.02  # below this a member only slows predictions
# A network is the best of many rounds on the very rows that weigh it, which flatters it.
_LUCK_OF_THE_BEST_ROUND = 2.0
_RULED_OUT = 1e9


def candidate_weights(n_members: int) -> Floats:
    """An even lattice of weightings, which the sites score in one request."""
    steps = next(
        n for n in (100, 20, 10, 4, 2, 1) if comb(n + n_members - 1, n) <= _MOST_CANDIDATES
    )
    heads = [head for head in product(range(steps + 1), repeat=n_members - 1) if sum(head) <= steps]
    return np.array([np.divide((*head, steps - sum(head)), steps) for head in heads])


def choose_weights(
    ask: Ask, model: Model, study: Study, noise: float, sites: int
) -> tuple[dict[str, float], dict[str, Any]]:
    members = tuple(model.members)
    # Under ε each candidate would add noise to all, so only the Brier score is asked for.
    candidates = np.zeros((0, len(members))) if noise else candidate_weights(len(members))
    request = Sweep.carrying(model, members=members, candidates=candidates.tolist(), noise=noise)
    deviation = noise_in_total(request, model.manifest.inputs, sites)
    totals, handicaps = ask(request), _handicaps(model, study, noise)
    weights, record = _search(totals, candidates, handicaps, study.fusion, study.seed, deviation)
    return dict(zip(members, weights.tolist(), strict=True)), record


def _handicaps(model: Model, study: Study, noise: float) -> Floats:
    """What each member adds to the summed Brier score, times its weight."""
    was_picked = not noise and study.network.keep != "last"
    luck = _LUCK_OF_THE_BEST_ROUND * was_picked * (np.array(list(model.members)) == "network")
    # Flattened to the limit, a member that ranks the wrong way round looks harmless, but can still
    # outvote a timid one.
    calibrations = model.manifest.calibrations
    misleads = np.array(
        [name in calibrations and calibrations[name].slope <= LEAST_SLOPE for name in model.members]
    )
    return np.asarray(luck + _RULED_OUT * (misleads & ~misleads.all()))


def _search(
    totals: Totals,
    candidates: Floats,
    handicaps: Floats,
    settings: FusionSettings,
    seed: int,
    noise: float,
) -> tuple[Floats, dict[str, Any]]:
    products, confusions = totals["error_products"], np.maximum(totals["confusion"], 0)
    n_members = len(products)
    macro_f1 = label_metrics(confusions)["macro_f1"]
    rows, pull = confusions[:1].sum() or 1, PULL_TO_EVEN + sqrt(2) * noise

    def nearest(weights: Floats) -> NDArray[np.intp]:
        return np.asarray(np.abs(weights[:, None] - candidates).sum(axis=2).argmin(axis=1))

    def brier(weights: Floats) -> Floats:
        uneven = ((weights - 1 / n_members) ** 2).sum(axis=1)
        errors = (weights @ products * weights).sum(axis=1)
        return np.asarray((errors + pull * uneven + weights @ handicaps) / rows)

    rng = np.random.default_rng(seed)
    population = rng.dirichlet(np.ones(n_members), settings.population)
    if by_brier := settings.guard or not len(candidates):
        found, history = evolve(lambda weights: -brier(weights), population, settings, rng)
        found = np.where(found < _LEAST_WEIGHT, 0, found)
        found, history = found / found.sum(), [-fitness for fitness in history]
    else:
        found, history = evolve(
            lambda weights: macro_f1[nearest(weights)], population, settings, rng
        )
        found = candidates[nearest(found[None])[0]]
    record: dict[str, Any] = {
        "reason": "found by the genetic algorithm",
        "fitness": "brier" if by_brier else "macro_f1",
        "best_fitness_by_generation": history,
    }
    if len(candidates):
        record["sweep"] = {"weights": candidates.tolist(), "validation_macro_f1": macro_f1.tolist()}
    return found, record
