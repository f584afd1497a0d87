"""The figures of a survival or continuous model, from sums or from rows at hand."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.outcome_figures import CountScored
from flame_common.data.outcomes import Continuous, Outcome, Survival
from flame_common.data.outcomes.base import Observed
from flame_common.model import Model
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Ask
from flame_common.scoring import Protection, members_to_score, score_classifier
from flame_common.scoring.outcomes import continuous, survival
from flame_common.scoring.outcomes.figures import OutcomeFigures, Sample
from flame_common.scoring.outcomes.rows import PredictedRows
from flame_common.scoring.predictions import Predictions

_NONE = Protection()


def score_outcome(ask: Ask, model: Model, protection: Protection = _NONE) -> OutcomeFigures | None:
    """Each member's figures, as calibrated, and the fused model's. None if there are no rows."""
    about, manifest = CountScored.carrying(model, members=members_to_score(model)), model.manifest
    figures = score_sums(ask, about, manifest.inputs.outcome, manifest.margin, protection)
    if figures and not about.members:
        figures["models"] = dict.fromkeys([*model.members, "fused"], figures["models"]["fused"])
    return figures


def score_predictions(
    outcome: Outcome,
    observed: Observed,
    patients: NDArray[np.intp],
    predictions: Floats,
    interval: Floats | None = None,
) -> dict[str, Any]:
    """Any one model's `predictions` of any kind, on at least one row at hand.

    They have a column for each of `outcome.names`, and the figures call the model "fused".
    `interval` holds the ends of a continuous outcome's 90% interval, if the model has one.
    """
    if isinstance(outcome, Survival | Continuous):
        rows = PredictedRows(outcome, observed, patients, predictions[None], interval)
        return dict(score_sums(rows.ask, CountScored(), outcome) or {})
    decided = predictions.argmax(axis=1)
    ask = Predictions(observed.labels, patients, predictions[None], decided[None]).ask
    return dict(score_classifier(ask, outcome.names, seed=0))


def score_sums(
    ask: Ask,
    about: CountScored,
    outcome: Outcome,
    margin: float | None = None,
    protection: Protection = _NONE,
) -> OutcomeFigures | None:
    """`about` names the members, and carries whatever the sites need to predict."""
    counts, least = ask(about), protection.min_patients
    if not (patients := round(float(counts["all"]))):
        return None
    by_class = np.rint(counts["patients"]).astype(int).tolist()
    noises = protection.cell_noise, protection.pooled_noise
    sample = Sample(counts["weight"].clip(0), patients, *noises, least)
    assert isinstance(outcome, Survival | Continuous)
    figures: dict[str, Any] = {
        "kind": outcome.kind,
        "rows": round(float(counts["rows"])),
        "patients": patients,
        "sites": protection.count_sites(),
        "curves": {},
        "cell_noise": protection.cell_noise,
        "min_patients": least,
        "withheld": None,
    }
    if isinstance(outcome, Survival):
        figures |= {"events": by_class[1], "competing": by_class[2] if outcome.competing else None}
        if by_class[1] >= least:
            models, overall = survival.score_survival(ask, about, outcome, sample)
        else:
            had = f"Fewer than {least}" if by_class[1] else "None"
            why = f"{had} of these patients had the event."
            models, overall = [survival.no_figures()] * about.n_models, {"withheld": why}
    elif patients >= 2 * least:
        models, overall = continuous.score_continuous(ask, about, outcome, margin, sample)
    else:
        why = f"There are fewer than {2 * least} patients."
        models, overall = [continuous.no_figures()] * about.n_models, {"withheld": why}
    figures["models"] = dict(zip([*about.members, "fused"], models, strict=True))
    return cast(OutcomeFigures, figures | overall)
