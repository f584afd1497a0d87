"""Choosing the members' weights on validation rows."""

from collections.abc import Sequence
from itertools import product
from math import comb, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import Sweep
from flame_common.fitting.fusion import constants
from flame_common.fitting.fusion.genetic import evolve
from flame_common.model import Model
from flame_common.numerics.metrics import label_metrics
from flame_common.protocol.requests import Ask
from flame_common.study import Study

Floats = NDArray[np.float64]
_MOST_CANDIDATES = 300
_RULED_OUT = 1e9


def candidate_weights(n_members: int) -> Floats:
    """An even lattice of weightings."""
    steps = next(
        n for n in (100, 20, 10, 4, 2, 1) if comb(n + n_members - 1, n) <= _MOST_CANDIDATES
    )
    heads = [head for head in product(range(steps + 1), repeat=n_members - 1) if sum(head) <= steps]
    return np.array([np.divide((*head, steps - sum(head)), steps) for head in heads])


def choose_weights(
    ask: Ask, model: Model, study: Study, noise: float, sites: int, counts: Sequence[int] = ()
) -> tuple[dict[str, float], dict[str, Any]]:
    """`counts` are the validation rows of each class, where known. Only the record uses them."""
    members, settings = tuple(model.members), study.fusion
    lattice = candidate_weights(len(members))
    # Under ε each candidate's confusion matrix would add noise to all the others.
    by_brier = settings.guard or noise > 0
    candidates = [] if by_brier else lattice.tolist()
    request = Sweep.carrying(model, members=members, candidates=candidates, noise=noise)
    totals, rng = ask(request), np.random.default_rng(study.seed)
    population = rng.dirichlet(np.ones(len(members)), settings.population)

    def brier(weights: Floats) -> Floats:
        return np.asarray((weights @ totals["error_products"] * weights).sum(axis=1))

    def nearest(weights: Floats) -> NDArray[np.intp]:
        return np.asarray(np.abs(weights[:, None] - lattice).sum(axis=2).argmin(axis=1))

    if by_brier:
        deviation = noise * request.sensitivity(model.manifest.inputs) * sqrt(sites)  # at most
        usual, shrinkage = _usual_weights(members)
        shrinkage += sqrt(2) * deviation
        handicaps, rows = _handicaps(model, study, noise), max(sum(counts), 1)

        def fitness(weights: Floats) -> Floats:
            unusual = ((weights - usual) ** 2).sum(axis=1)
            return np.asarray(-(brier(weights) + shrinkage * unusual + weights @ handicaps) / rows)

        found, history = evolve(fitness, population, settings, rng)
        found = found.round(2)  # so that predictions skip a member of next to no weight
        found, history = found / found.sum(), [-score for score in history]
        of_class_shares = max(rows - np.square(counts).sum() / rows, 1)
        sweep = {"validation_brier_skill": (1 - brier(lattice) / of_class_shares).tolist()}
        if model.manifest.inputs.scored:
            sweep = {"validation_error": (brier(lattice) / rows).tolist()}
    else:
        macro_f1 = label_metrics(np.maximum(totals["confusion"], 0))["macro_f1"]
        found, history = evolve(lambda each: macro_f1[nearest(each)], population, settings, rng)
        found = lattice[nearest(found[None])[0]]
        sweep = {"validation_macro_f1": macro_f1.tolist()}
    record: dict[str, Any] = {
        "reason": "found by the genetic algorithm",
        "fitness": "brier" if by_brier else "macro_f1",
        "best_fitness_by_generation": history,
    }
    if not noise:
        record["sweep"] = {"weights": lattice.tolist(), **sweep}
    return dict(zip(members, found.tolist(), strict=True)), record


def _usual_weights(members: Sequence[str]) -> tuple[Floats, float]:
    """Those that few rows would leave in place, and the L2 penalty for departing from them."""
    if set(members) == constants.USUAL_WEIGHTS.keys():
        return np.array([constants.USUAL_WEIGHTS[m] for m in members]), constants.SHRINKAGE_TO_USUAL
    return np.full(len(members), 1 / len(members)), constants.SHRINKAGE


def _handicaps(model: Model, study: Study, noise: float) -> Floats:
    """What each member adds to the summed Brier score, times its weight."""
    names, calibrations = list(model.members), model.manifest.calibrations
    handicaps = np.zeros(len(names))
    if "network" in names and not (noise or model.folds) and study.network.keep == "best":
        handicaps[names.index("network")] = constants.BEST_ROUND_OPTIMISM
    slopes = np.array([calibrations[name].slope if name in calibrations else 1 for name in names])
    is_flat = slopes < constants.LEAST_SLOPE
    if not is_flat.all():
        handicaps[is_flat] = _RULED_OUT
    return handicaps
