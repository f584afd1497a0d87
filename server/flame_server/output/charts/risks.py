"""Whether the model's risks can be taken at their word, and whether acting on them pays."""

from collections.abc import Mapping

from flame_server.output.charts.drawing import Chart, Key, Series, colour, lines
from flame_server.output.charts.style import GREY, INK
from flame_server.output.pages import count, listed
from flame_server.storage.record import Json

_AXIS_ENDS = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 1)
_MOST_WITH_INTERVALS = 2  # curves; more would hide each other


def calibration(by_name: Mapping[str, Json]) -> Chart | None:
    """From the `CalibrationPoints` of each class, or of whatever else the names stand for."""
    series = []
    for index, (name, points) in enumerate(by_name.items()):
        if points["rows"]:
            has_intervals = "low" in points and len(by_name) <= _MOST_WITH_INTERVALS
            intervals = (points["low"], points["high"]) if has_intervals else None
            key = Key(name, colour(index), "joined")
            series.append(Series(key, points["predicted"], points["observed"], intervals))
    if not series:
        return None
    highest = max(
        max(*each.x, *(each.intervals[1] if each.intervals else each.y)) for each in series
    )
    note = "On the dotted line, a risk can be taken at its word. Very small groups are left out."
    if series[0].intervals:
        note += " Bars are 95% intervals."
    if len(by_name) == 1:
        sizes = [count(rows) for points in by_name.values() for rows in points["rows"]]
        note += f" From the left, the groups hold {listed(sizes)} rows."
    return lines(
        "Calibration",
        series,
        "Predicted risk",
        "Observed rate",
        note=note,
        shares=next(end for end in _AXIS_ENDS if end >= highest),
        diagonal=True,
    )


def decision_curve(name: str, curve: Json) -> Chart:
    """From a `DecisionCurve`."""
    thresholds = [100 * each for each in curve["thresholds"]]

    def series(key: Key, values: list[float], *intervals: list[float]) -> Series:
        low_and_high = tuple([100 * each for each in end] for end in intervals)
        return Series(key, thresholds, [100 * each for each in values], low_and_high or None)

    most = 100 * max(*curve["high"], *curve["treat_all"], 1e-3)
    return lines(
        "Decision curve",
        [
            series(
                Key(f"by the risk of {name}", colour(0)),
                curve["net_benefit"],
                curve["low"],
                curve["high"],
            ),
            series(Key("treat all", GREY, "dashed"), curve["treat_all"]),
            series(Key("treat none", INK), [0] * len(thresholds)),
        ],
        "Threshold of risk (%)",
        "Net benefit in 100 patients",
        note="The model helps at the thresholds where its line is above both others. "
        "The band is its 95% interval.",
        square=True,
        y_limits=(-0.15 * most, 1.05 * most),
    )
