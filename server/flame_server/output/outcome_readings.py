"""A survival or continuous model's figures in plain words, for the report and the terminal."""

import math
from collections.abc import Mapping

from flame_server.output import readings
from flame_server.output.pages import figure, listed, percent
from flame_server.storage.record import Json


def event_name(about: Json) -> str:
    """`about` is a run's metrics, or an evaluation. A header alone may say the opposite."""
    values = " or ".join(about["outcome"]["event"])
    return f"{about['target']} = {values}" if values else str(about["target"])


def risk_name(about: Json, horizon: str) -> str:
    if about.get("conversion"):
        return f"conversion by year {horizon}"
    return f"{event_name(about)} by {horizon}"


def digits_for(scored: Json) -> int:
    """The decimals that give a continuous model's error three significant figures."""
    return min(max(2 - math.floor(math.log10(scored["models"]["fused"]["rmse"] or 1)), 0), 12)


def interval_text(interval: list[float] | None, digits: int = 2) -> str:
    return " to ".join(figure(end, digits) for end in interval or ())


def points_of(scored: Json, about: Json) -> dict[str, str]:
    """A few sentences on each topic."""
    if scored["withheld"]:
        return {"Performance": f"There are no figures. {scored['withheld']}"}
    points = _of_risks(scored, about) if scored["kind"] == "survival" else _of_number(scored, about)
    return {topic: text for topic, text in points.items() if text}


def _of_risks(scored: Json, about: Json) -> Mapping[str, str]:
    points = {}
    if scored["models"]["fused"]["c_index"] is None:
        points["C-index"] = (
            "There is none, since too few pairs of patients show who had the event first. If "
            "nearly all have the same time, drop --time and predict the event as a class."
        )
    if horizon := scored["horizon"]:
        name = risk_name(about, horizon)
        at_horizon = scored | {"risk_class": name, "curves": {name: scored["curves"][horizon]}}
        points["Calibration"] = readings.on_calibration(at_horizon)
        points["Net benefit"] = readings.on_net_benefit(at_horizon)
    points["Hospitals"] = readings.on_hospitals(scored)
    if lacking := scored["withheld_horizons"]:
        reasons = " ".join(dict.fromkeys(lacking.values()))
        points["Horizons"] = f"There are no figures at {listed(list(lacking))}. {reasons}"
    return points


def _of_number(scored: Json, about: Json) -> Mapping[str, str]:
    fused, digits = scored["models"]["fused"], digits_for(scored)
    intervals = fused["intervals"]
    error = (
        f"A prediction of “{about['target']}” is off by {figure(fused['mae'], digits)} on average. "
        f"The RMSE is {figure(fused['rmse'], digits)}, against "
        f"{figure(scored['deviation'], digits)} for giving everyone these rows’ mean."
    )
    if scored["is_clipped"]:
        error += (
            " A few far outliers count only up to a limit, which hides their values, so the true "
            "errors may be larger than these. Check the target for typing errors."
        )
    (low, high), bias = intervals["calibration_intercept"], fused["calibration_intercept"]
    calibration = "The predictions are right on average, within chance."
    if low > 0 or high < 0:
        side = "low" if low > 0 else "high"
        calibration = f"The predictions are too {side} by {figure(abs(bias), digits)} on average."
    if interval := intervals["calibration_slope"]:
        verdict = "and 1 is ideal"
        if interval[1] < 1 or interval[0] > 1:
            verdict = f"so they are too {'extreme' if interval[1] < 1 else 'moderate'}"
        slope = f"{figure(fused['calibration_slope'], 2)} ({interval_text(interval)})"
        calibration += f" The calibration slope is {slope}, {verdict}."
    coverage = ""
    if fused["coverage"] is not None:
        coverage = (
            f"The 90% prediction interval is {figure(fused['width'], digits)} wide on average, and "
            f"holds {percent(fused['coverage'])} of the values"
        )
        low, high = intervals["coverage"]
        coverage += ", so it is too narrow." if high < 0.9 else "."
    return {"Error": error, "Calibration": calibration, "Prediction interval": coverage}
