"""A model's figures from sums: for a run, held-out sites, a site alone and `flame evaluate`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.evaluation import PrivateScore, Score
from flame_common.data.event import event_among
from flame_common.model import Model
from flame_common.numerics.metrics import Floats, class_metrics, label_metrics
from flame_common.protocol.requests import Ask, Setup
from flame_common.protocol.shared_noise import spread
from flame_common.protocol.sums import cells, pooled
from flame_common.scoring.calibration import ClassCalibration, ModelCalibration, calibrate_classes
from flame_common.scoring.decisions import decision_rates
from flame_common.scoring.figures import Figures, ModelFigures
from flame_common.scoring.predictions import Predictions
from flame_common.scoring.private import Counts, Guess
from flame_common.scoring.ranking import rank_classes
from flame_common.scoring.uncertainty import Estimate, label_intervals, mcnemar

_WITH_INTERVALS = (
    "sensitivity",
    "specificity",
    "ppv",
    "npv",
    "observed_expected",
    "calibration_intercept",
    "calibration_slope",
)


@dataclass(frozen=True)
class Protection:
    """What stands between the rows and the sums. By default nothing, as for rows at hand."""

    cell_noise: float = 0  # standard deviations in a total
    pooled_noise: float = 0
    min_patients: int = 1
    epsilon_noise: float = 0  # of the release under ε, in units of a request's sensitivity
    count_sites: Callable[[], int] = lambda: 1  # in the last sum
    spread: Callable[[int], float] = math.sqrt  # by which so many sites multiply that noise
    expected_rows: float = 400  # roughly, which sets how many bins can show through it

    @classmethod
    def of(cls, setup: Setup, epsilon_noise: float, count_sites: Callable[[], int]) -> "Protection":
        cell_noise, pooled_noise = (float(setup.noise(kind(()))) for kind in (cells, pooled))
        min_patients = setup.scope.min_patients if cell_noise else 1
        by_sites = partial(spread, setup)
        return cls(cell_noise, pooled_noise, min_patients, epsilon_noise, count_sites, by_sites)


_NONE = Protection()


def score_model(
    ask: Ask, model: Model, seed: int, protection: Protection = _NONE
) -> Figures | None:
    """Each member's figures and the fused model's. None if there are no rows."""
    request = Score.carrying(model, members=members_to_score(model))
    manifest = model.manifest
    guess = Guess.of(model, request.members) if protection.epsilon_noise else None
    classes = manifest.inputs.classes
    figures = _score(ask, request, classes, manifest.event, seed, protection, guess)
    if figures and not request.members:
        figures["models"] = dict.fromkeys([*model.members, "fused"], figures["models"]["fused"])
    return figures


def score_rows(
    model: Model,
    as_trained: Mapping[str, Floats],
    labels: NDArray[np.intp],
    patients: NDArray[np.intp],
) -> Figures:
    """`score_model` on at least one row at hand, from the members' uncalibrated probabilities."""
    predictions = Predictions.of(model, members_to_score(model), as_trained, labels, patients)
    figures = score_model(predictions.ask, model, seed=0)
    assert figures
    return figures


def score_classifier(
    ask: Ask, classes: tuple[str, ...], seed: int, protection: Protection = _NONE
) -> Figures:
    """The same for the `Predictions` of any one classifier, which the figures call "fused"."""
    guess = Guess.vague(len(classes)) if protection.epsilon_noise else None
    figures = _score(ask, Score(), classes, None, seed, protection, guess)
    assert figures
    return figures


def members_to_score(model: Model) -> tuple[str, ...]:
    """A lone member is the fused model, and scoring it twice would only add noise."""
    return tuple(model.members) if len(model.members) > 1 else ()


def _score(
    ask: Ask,
    request: Score,
    classes: tuple[str, ...],
    event: str | None,
    seed: int,
    protection: Protection,
    guess: Guess | None,
) -> Figures | None:
    """With a `guess`, under ε."""
    if guess:
        noise, (confusions, noises, rankings) = _count_privately(ask, request, protection, guess)
    else:
        totals = ask(request)
        noise, confusions, noises = 0, totals["confusion"], np.zeros_like(totals["confusion"])
    sites = protection.count_sites()
    if (rows := round(confusions[-1].sum())) <= 0:
        return None
    withheld, all_patients = [], rows  # under ε each patient gives one row
    supports = confusions[-1].sum(axis=1)
    calibrations: list[ModelCalibration] = []
    if not guess:
        patients = totals["patients"].min(axis=1)
        all_patients = round(float(totals["all_patients"]))
        ranked = np.flatnonzero(patients >= protection.min_patients).tolist()
        withheld = [name for c, name in enumerate(classes) if patients[c] and c not in ranked]
        rankings = rank_classes(
            ask,
            request,
            ranked,
            supports,
            totals["patients"],
            all_patients,
            protection.cell_noise,
            protection.pooled_noise,
        )
        if ranked or (not withheld and all_patients >= protection.min_patients):
            calibrations = calibrate_classes(
                ask, request, ranked, len(classes), all_patients, protection.pooled_noise
            )
    event = event or event_among(classes, supports.tolist())
    rarest = min(sorted(rankings), key=lambda index: supports[index], default=None)
    risk_class = event or (None if rarest is None else classes[rarest])
    models, rows_a_patient = {}, rows / all_patients
    for at, name in enumerate([*request.members, "fused"]):
        aucs = {index: ranking.aucs[at] for index, ranking in rankings.items()}
        found = _model_figures(confusions[at], aucs, classes, seed, noises[at], rows_a_patient)
        calibration = calibrations[at] if calibrations else None
        by_class = {
            label: _risk_figures(
                decision_rates(confusions[at], index, rows_a_patient, noises[at]),
                calibration.by_class.get(index) if calibration else None,
            )
            for index, label in enumerate(classes)
        }
        models[name] = _with_risks(found, by_class, risk_class, calibration)
    figures: Figures = {
        "rows": rows,
        "patients": all_patients,
        "sites": sites,
        "event": event,
        "risk_class": risk_class,
        "models": models,
        "curves": {classes[index]: ranking.curves for index, ranking in rankings.items()},
        "cell_noise": noise or protection.cell_noise,
        "min_patients": protection.min_patients,
        "withheld_classes": withheld,
    }
    if request.members and not noise:
        pairs = zip(request.members, totals["discordant"].astype(int).tolist(), strict=True)
        figures["mcnemar"] = {
            member: {
                "only_fused": fused,
                "only_member": alone,
                "p": mcnemar(round(fused / rows_a_patient), round(alone / rows_a_patient)),
            }
            for member, (fused, alone) in pairs
        }
    return figures


def _count_privately(
    ask: Ask, score: Score, protection: Protection, guess: Guess
) -> tuple[float, Counts]:
    """With the standard deviation of the noise in each released count."""
    request = PrivateScore(members=score.members, noise=protection.epsilon_noise)
    noise = request.noise * request.norm(guess.risks.shape[2])
    expected = noise * protection.spread(max(protection.count_sites(), 1))
    arrays = score.arrays | {"edges": guess.edges(protection.expected_rows / expected)}
    totals = ask(request := request.model_copy(update={"arrays": arrays}))
    noise *= protection.spread(protection.count_sites())
    return noise, guess.counts(request, totals, noise)


def _model_figures(
    confusion: Floats,
    aucs: Mapping[int, Estimate],
    classes: tuple[str, ...],
    seed: int,
    noise: Floats,
    rows_a_patient: float,
) -> dict[str, Any]:
    confusion = np.rint(np.maximum(confusion, 0))
    by_class = class_metrics(confusion)
    # The sums do not say how the classes' AUCs covary, so they are taken to move together:
    # exact for two classes, and on the wide side for more.
    interval = np.mean([auc.interval for auc in aucs.values()], axis=0).tolist() if aucs else None
    intervals = label_intervals(confusion, seed, noise, rows_a_patient)
    return {
        **{name: float(value) for name, value in label_metrics(confusion).items()},
        "roc_auc": float(np.mean([auc.value for auc in aucs.values()])) if aucs else None,
        "intervals": {**intervals, "roc_auc": interval},
        "per_class": {
            name: {
                "precision": float(by_class["precision"][index]),
                "recall": float(by_class["recall"][index]) if confusion[index].any() else None,
                "f1": float(by_class["f1"][index]),
                "roc_auc": aucs[index].value if index in aucs else None,
                "support": int(confusion[index].sum()),
            }
            for index, name in enumerate(classes)
        },
        "confusion": confusion.astype(int).tolist(),
    }


def _risk_figures(
    rates: Mapping[str, Estimate], calibration: ClassCalibration | None
) -> dict[str, Any]:
    """One class's `RiskFigures`."""
    found: dict[str, Estimate | None] = dict.fromkeys(_WITH_INTERVALS) | dict(rates)
    if calibration:
        found["observed_expected"] = calibration.observed_expected
        found["calibration_intercept"] = calibration.intercept
        found["calibration_slope"] = calibration.slope
    return {
        **{name: each.value if each else None for name, each in found.items()},
        "mean_risk": calibration.mean_risk if calibration else None,
        "intervals": {name: each.interval if each else None for name, each in found.items()},
    }


def _with_risks(
    figures: dict[str, Any],
    by_class: Mapping[str, dict[str, Any]],
    risk_class: str | None,
    calibration: ModelCalibration | None,
) -> ModelFigures:
    own = by_class[risk_class] if risk_class else _risk_figures({}, None)
    brier, interval = calibration.brier if calibration else (None, None)
    added = {
        "brier": brier,
        "intervals": {**figures["intervals"], "brier": interval, **own["intervals"]},
        "risks": by_class,
    }
    return cast(ModelFigures, figures | own | added)
