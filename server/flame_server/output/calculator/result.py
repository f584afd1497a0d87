"""What the page says about one patient, for any kind of outcome."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from flame_common.data.outcomes import Continuous, Survival
from flame_common.model import Model
from flame_server.output.calculator.form import local_name
from flame_server.output.calculator.predicting import Answer
from flame_server.output.pages import figure, percent

REASONS = 5


def result_of(model: Model, answer: Answer) -> dict[str, Any]:
    """Of two classes the second is shown, whichever is predicted, so that a risk reads one way."""
    explanation, row = answer.explanation, answer.rows[0]
    assert explanation
    predictions, decided = explanation.probabilities[0], int(explanation.predicted[0])
    shown = 1 if len(predictions) == 2 else decided
    as_value, as_effect = _formats(model)
    effects = explanation.values[0, :, shown]
    largest = np.argsort(-np.abs(effects), kind="stable")[:REASONS].tolist()
    columns = [at for at in largest if as_effect(effects[at]) != as_effect(0)]
    texts = explanation.stated([0] * len(columns), columns)
    labels, subjects = zip(*_columns(model), strict=True)
    return {
        "kind": explanation.kind,
        "subject": subjects[shown],
        "value": as_value(predictions[shown]),
        "base": as_value(explanation.base[shown]),
        "interval": [as_value(row[end]) for end in ("low", "high") if end in row],
        "shares": dict(zip(labels, predictions, strict=True)),
        "decided": labels[decided],
        "is_likeliest": decided == predictions.argmax(),
        "reasons": [
            (text, effect, as_effect(effect))
            for text, effect in zip(texts, effects[columns], strict=True)
        ],
        "warnings": row["warnings"],
        "blanks": [local_name(model, str(n)) for n, c in explanation.cells.items() if c.hasnans],
    }


def _columns(model: Model) -> list[tuple[str, str]]:
    """For each column of the predictions, a short label and what it holds in full."""
    target, schema = model.manifest.target, model.manifest.inputs
    outcome, years = schema.outcome, schema.history and schema.history.conversion.years
    if isinstance(outcome, Continuous):
        return [(target, f"Predicted {target}")]
    if years:
        events = {name: "" if name == "converted" else "no " for name in schema.decided_classes}
        return [(n, f"Probability of {no}conversion {_within(years)}") for n, no in events.items()]
    if isinstance(outcome, Survival):
        event = f"{target} = {' or '.join(outcome.event)}" if outcome.event else target
        times = (f"by {outcome.time} = {horizon:.12g}" for horizon in outcome.horizons)
        return [(time, f"Risk of {event} {time}") for time in times]
    return [(name, f"Probability of {target} = {name}") for name in outcome.names]


def _within(years: float) -> str:
    return f"within {years:g} {'year' if years == 1 else 'years'}"


def _formats(model: Model) -> tuple[Callable[[float], str], Callable[[float], str]]:
    """How a prediction is written, and how an effect on it is."""
    outcome = model.manifest.inputs.outcome
    if not isinstance(outcome, Continuous):
        return percent, lambda effect: figure(100 * effect, 1)
    # Two significant digits of the target's standard deviation, and a third for effects.
    digits = 1 - math.floor(math.log10(outcome.unit))
    return lambda value: figure(value, max(digits, 0)), lambda e: figure(e, max(digits + 1, 0))
