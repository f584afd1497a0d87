"""Per-class decision weights: the prediction is the class with the largest weighted probability."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import Decide
from flame_common.errors import FlameError, suggest
from flame_common.fitting.fusion import constants
from flame_common.model import Model
from flame_common.numerics.metrics import label_metrics
from flame_common.protocol.requests import Ask
from flame_common.study import FusionSettings, Study
from flame_common.system.terminal import log
from flame_common.tables import value_key

Floats = NDArray[np.float64]
_CANDIDATES = 250
_RECALL_FACTORS = np.geomspace(1, 1e4, 200)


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
    ask: Ask | None, model: Model, study: Study, class_counts: Sequence[float]
) -> tuple[tuple[float, ...], dict[str, Any]]:
    """`ask` is None where validation rows cannot be asked."""
    settings, classes = study.fusion, model.manifest.inputs.decided_classes
    objective = "cost" if settings.costs else settings.objective
    costs = _costs(settings, classes)
    # A class that was not learnt must not be predicted for being rare.
    rarity = np.array([max(class_counts) / count if count else 1.0 for count in class_counts])
    # Bayes' rule for calibrated probabilities, or for macro-F1 a compromise.
    weights = {
        "accuracy": np.ones(len(classes)),
        "macro_f1": rarity ** (constants.RARITY_POWER if settings.calibrate else 0),
        "balanced_accuracy": rarity,
        "cost": np.maximum(costs.sum(axis=1), 1e-6),
    }[objective]
    reason = "from the classes' sizes or costs"
    on_rows = f"chosen on {'out-of-fold predictions' if model.folds else 'validation rows'}"
    if objective == "accuracy":
        reason = "the likeliest class"
    elif ask:
        rng, shape = np.random.default_rng([study.seed, 1]), (_CANDIDATES, len(classes))
        candidates = weights * rng.lognormal(0, constants.DECISION_SPREAD, shape)
        candidates[:2] = weights, np.ones(len(classes))
        # Calibrated probabilities judge a candidate with less variance than the labels do.
        confusions = np.maximum(_confusions(ask, model, candidates, not settings.calibrate), 0)
        if objective == "cost":
            best = (confusions * costs).sum(axis=(1, 2)).argmin()
        else:
            best = label_metrics(confusions)[objective].argmax()
        weights, reason = candidates[best], on_rows
    if ask and settings.recall:
        ((name, recall),) = settings.recall.items()
        weights = _reach_recall(ask, model, weights, _position(name, classes, "recall"), recall)
        reason = on_rows
    by_class = dict(zip(classes, (weights / weights.mean()).tolist(), strict=True))
    return tuple(by_class.values()), {"objective": objective, "weights": by_class, "reason": reason}


def _confusions(ask: Ask, model: Model, candidates: Floats, observed: bool) -> Floats:
    request = Decide.carrying(model, candidates=candidates.tolist(), observed=observed)
    return ask(request)["confusion"]


def _reach_recall(ask: Ask, model: Model, weights: Floats, position: int, recall: float) -> Floats:
    """Raise one class's weight by the least factor that gives it this recall."""
    candidates = np.tile(weights, (len(_RECALL_FACTORS), 1))
    candidates[:, position] *= _RECALL_FACTORS
    counts = _confusions(ask, model, candidates, observed=True)[:, position]
    total = counts.sum(axis=1).mean()
    # A conversion study's counts are sums of risks. Rounded up, they could be out of reach.
    is_whole = not model.manifest.inputs.scored
    needed = np.ceil(np.rint(total) * recall - 1e-9) - 0.5 if is_whole else total * recall
    # The first count that looks enough may owe that to noise. But true positives only rise with the
    # factor, so their cumulative shortfall peaks where they become enough.
    first = np.cumsum([0, *(needed - counts[:, position])]).argmax()
    if first == len(candidates):
        log.warning("No decision weights reach fusion.recall; the closest are kept.")
        first = np.rint(counts[:, position]).argmax()
    return np.asarray(candidates[first])
