"""Per-class decision weights: the prediction is the class with the largest weighted probability."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import Decide
from flame_common.errors import FlameError, suggest
from flame_common.fitting.fusion.genetic import evolve
from flame_common.model import Model
from flame_common.numerics.metrics import class_metrics, label_metrics
from flame_common.protocol.requests import Ask
from flame_common.study import FusionSettings, Study
from flame_common.study.file import update
from flame_common.system.terminal import log
from flame_common.tables import value_key

Floats = NDArray[np.float64]
_GENERATIONS = 6  # each is a sum
# Calibrated probabilities say what each choice is worth, free of the labels' luck. The observed
# counts weigh as much as those at this many validation rows.
_ROWS_TO_TRUST = 2000
_LUCK = 0.5  # standard errors by which uneven weights must beat even ones
_FAVOURS = np.geomspace(1, 100, 150)


def _position(name: str, classes: Sequence[str], key: str) -> int:
    keys = [value_key(label) for label in classes]
    if value_key(name) not in keys:
        hint = suggest(name, classes) or f" The classes are: {', '.join(classes)}."
        raise FlameError(f"fusion.{key} names '{name}', which is no class.{hint}")
    return keys.index(value_key(name))


def _costs(settings: FusionSettings, classes: Sequence[str]) -> Floats:
    costs = 1 - np.eye(len(classes))
    for true, by_prediction in settings.costs.items():
        for predicted, cost in by_prediction.items():
            costs[_position(true, classes, "costs"), _position(predicted, classes, "costs")] = cost
    return costs


def check_decisions(
    study: Study, classes: Sequence[str], rows: Mapping[str, Sequence[int]]
) -> None:
    """Refuse before training what could only fail after it."""
    _costs(study.fusion, classes)
    for name in study.fusion.recall:
        position = _position(name, classes, "recall")
        if not rows.get("validation", [0] * len(classes))[position]:
            raise FlameError(
                f"fusion.recall needs validation rows of '{name}', and no privacy.epsilon. "
                "Raise split.validation, or use fusion.costs."
            )


def choose_decisions(
    ask: Ask | None, model: Model, study: Study, class_counts: Sequence[int]
) -> tuple[tuple[float, ...], dict[str, Any]]:
    """`ask` is None where validation rows cannot be asked."""
    settings, classes = study.fusion, model.manifest.inputs.classes
    objective = "cost" if settings.costs else settings.objective
    costs = _costs(settings, classes)
    required = {_position(name, classes, "recall"): r for name, r in settings.recall.items()}
    # A class that was not learnt must not be predicted for being rare.
    rarity = np.array([max(class_counts) / count if count else 1.0 for count in class_counts])
    # What is best for calibrated probabilities, or for macro-F1 a compromise.
    weights = {
        "accuracy": rarity**0,
        "macro_f1": rarity ** (0.5 * settings.calibrate),
        "balanced_accuracy": rarity,
        "cost": np.maximum(costs.sum(axis=1), 1e-6),
    }[objective]
    reason = (
        "the likeliest class" if objective == "accuracy" else "from the classes' sizes or costs"
    )

    def fitness(population: Floats) -> Floats:
        assert ask
        candidates = [[1.0] * len(classes), *population.tolist()]
        totals = ask(Decide.carrying(model, candidates=candidates))
        observed = np.rint(np.maximum(totals["observed"], 0))
        rows = max(totals["expected"][0].sum(), 1)
        trust = rows / (rows + _ROWS_TO_TRUST) if settings.guard and settings.calibrate else 1
        confusions = trust * observed + (1 - trust) * np.maximum(totals["expected"], 0)
        if objective == "cost":
            merit = -(confusions * costs).sum(axis=(1, 2)) / rows / max(costs.max(), 1e-6)
        else:
            merit = label_metrics(confusions)[objective]
        if settings.guard and objective == "macro_f1":
            # Luck grows with the root of the predictions that change, as in McNemar's test.
            changed = np.abs((observed - observed[0]).sum(axis=1)).sum(axis=1) / 2
            merit = merit - _LUCK * np.sqrt(changed) / rows
        for position, recall in required.items():
            shortfall = recall - class_metrics(observed)["recall"][:, position]
            merit = np.where(shortfall > 1e-9, -2 - shortfall, merit)
        return np.asarray(merit[1:])

    if ask and (objective != "accuracy" or required):
        rng = np.random.default_rng([study.seed, 1])
        population = _first_generation(weights, rarity, list(required), settings.population, rng)
        short = update(settings, generations=min(settings.generations, _GENERATIONS))
        weights, history = evolve(fitness, population, short, rng)
        reason = "found by the genetic algorithm"
        if max(history) < -2:
            log.warning("No decision weights reach fusion.recall; the closest are kept.")
        elif required:
            weights = _secure_recall(ask, model, weights, required)
    weights = weights / weights.mean()
    by_class = dict(zip(classes, weights.tolist(), strict=True))
    return tuple(by_class.values()), {"objective": objective, "weights": by_class, "reason": reason}


def _secure_recall(ask: Ask, model: Model, weights: Floats, required: dict[int, float]) -> Floats:
    """Among hundreds of candidates, the winner's recall is often met by noise alone. So the
    required classes are favoured step by step, and counted afresh."""
    positions, ladder = list(required), np.tile(weights, (len(_FAVOURS), 1))
    ladder[:, positions] *= _FAVOURS[:, None]
    observed = ask(Decide.carrying(model, candidates=ladder.tolist()))["observed"]
    rows = np.rint(observed.sum(axis=2).mean(axis=0))[positions]
    needed = np.ceil(rows * list(required.values()) - 1e-9)
    # Hits only rise up the ladder, so their running shortfall peaks where they become enough.
    shortfalls = needed - 0.5 - observed[:, positions, positions]
    steps = np.pad(shortfalls.cumsum(axis=0), ((1, 0), (0, 0))).argmax(axis=0)
    return np.asarray(ladder[steps[steps < len(ladder)].max(initial=0)])


def _first_generation(
    expected: Floats, rarity: Floats, required: list[int], size: int, rng: np.random.Generator
) -> Floats:
    """Even weights, the expected ones, and others that favour rare classes more or less."""
    tilt = rarity ** rng.uniform(-0.6, 0.6, (size, 1))
    population = expected * tilt * rng.lognormal(0, rng.random((size, 1)), (size, len(rarity)))
    population[:2] = np.ones(len(rarity)), expected
    population[size // 2 :, required] *= np.geomspace(1, 1e4, size - size // 2)[:, None]
    return np.asarray(population / population.sum(axis=1, keepdims=True))
