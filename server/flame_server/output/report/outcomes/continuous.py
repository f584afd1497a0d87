"""A continuous model in a paper's terms."""

from collections.abc import Iterator

import numpy as np

from flame_common.data.outcomes import Continuous
from flame_server.output.charts.outcomes import calibration_of_number
from flame_server.output.outcome_readings import digits_for, interval_text
from flame_server.output.pages import exact, figure, named, percent, span
from flame_server.output.report.equation import Equation, StoredModel, equation_of
from flame_server.output.report.methods import learnt_from
from flame_server.output.report.parts import Events, OutcomeMethods, Tile
from flame_server.storage.record import Json


def headline(test: Json, metrics: Json, asked: str, basis: str) -> tuple[str, list[Tile]]:
    fused, digits = test["models"]["fused"], digits_for(test)
    intervals, least = fused["intervals"], "at least " if test["is_clipped"] else ""
    text = f"The model of {asked} has an RMSE of {least}{figure(fused['rmse'], digits)}"
    if intervals["r2"]:
        text += f" and an R² of {figure(fused['r2'], 2)} (95% CI {interval_text(intervals['r2'])})"
    text += f", {basis}."
    if intervals["r2"] and intervals["r2"][0] <= 0:
        text += " That is not clearly better than giving everyone the mean."
    tiles = [
        Tile(
            named(key),
            figure(fused[key], places),
            f"95% CI {interval_text(intervals[key], places)}",
        )
        for key, places in {"rmse": digits, "r2": 2, "calibration_slope": 2}.items()
        if intervals[key]
    ]
    if intervals["coverage"]:
        detail = f"95% CI {span(intervals['coverage'])}"
        tiles.append(Tile("Within the 90% interval", percent(fused["coverage"]), detail))
    return text, tiles


def charts(scored: Json | None, metrics: Json) -> Json:
    if not scored or scored["withheld"]:
        return {}
    chart = calibration_of_number(scored["curves"]["prediction"]["calibration"], metrics["target"])
    return {"leading": [], "calibration": [chart] if chart else []}


def methods(metrics: Json) -> OutcomeMethods:
    measures = ""
    if (test := metrics["test"]) and not test["withheld"]:
        measures = (
            "We assessed the root mean squared error (RMSE), the mean absolute error and R²; "
            "calibration by its curve, slope and intercept; and the coverage and width of the "
            "prediction interval. The 95% intervals count patients, not rows."
        )
    if (metrics.get("inference") or {}).get("coefficients"):
        measures += " Coefficients come from a separate, unpenalised linear regression."
    return OutcomeMethods(
        outcome=f"The outcome was “{metrics['target']}”, as a continuous number.",
        regression="linear regression under Huber’s loss",
        output="The model gives the expected value, with a conformal 90% prediction interval.",
        measures=measures.strip(),
    )


def events(metrics: Json) -> Events:
    unit = "patients" if metrics.get("flow") else "rows"
    return Events(sum(learnt_from(metrics)), unit, unit=unit)


def equation(model: StoredModel) -> Equation:
    schema, outcome = model.manifest.inputs, model.manifest.inputs.outcome
    assert isinstance(outcome, Continuous)
    assert model.linear
    free = outcome.model_copy(update={"floor": None, "ceiling": None})
    at_0, at_1 = free.predictions(
        np.array([[0.0], [1.0]]), model.manifest.calibrations.get("linear")
    )
    ends = (("at least", outcome.floor), ("at most", outcome.ceiling))
    limits = " and ".join(f"{side} {exact(end)}" for side, end in ends if end is not None)
    link = f"The prediction is the score{f', but {limits}' if limits else ''}."
    weights, intercepts = (
        (at_1 - at_0) * model.linear.weights,
        at_0 + (at_1 - at_0) * model.linear.intercepts,
    )
    return equation_of(schema, weights, intercepts, ["Coefficient"], link)


def limitations(metrics: Json) -> Iterator[str]:
    if metrics["test"] and len(metrics["sites"]) > 1:
        yield "R² pools the hospitals, which flatters it if their patients’ means differ."
    yield (
        "The prediction interval has one width for everyone, so it is too narrow for the patients "
        "whose values vary most."
    )
