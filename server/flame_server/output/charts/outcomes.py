"""Charts of a survival or continuous model's performance."""

from flame_server.output.charts.drawing import Chart, Key, Series, colour, lines
from flame_server.output.charts.style import GREY
from flame_server.output.pages import percent
from flame_server.storage.record import Json


def group_name(name: str, curve: Json) -> str:
    if name == "all":
        return "All"
    low, high = map(percent, curve["risks"])
    return f"{name.capitalize()} risk ({low.removesuffix('%')}–{high})"


def incidence(title: str, curves: Json, time: str) -> Chart | None:
    """From `Incidence`s by name."""

    def series(key: Key, curve: Json) -> Series:
        observed, *ends = ([100 * x for x in curve[part]] for part in ("observed", "low", "high"))
        return Series(key, list(map(float, curve["times"])), observed, ends)

    drawn = [
        series(Key(group_name(name, curve), colour(index)), curve)
        for index, (name, curve) in enumerate(curves.items())
        if len(curve["times"]) > 1
    ]
    if not drawn:
        return None
    note = "Straight lines join estimates at a few times, so that no step shows a patient. "
    note += "Bands are 95% intervals."
    return lines(title, drawn, time, "With the event (%)", note=note, square=True, from_zero=True)


def calibration_of_number(points: Json, target: str) -> Chart | None:
    if not (predicted := points["predicted"]):
        return None
    ends = [min(*predicted, *points["low"]), max(*predicted, *points["high"])]
    intervals = points["low"], points["high"]
    series = [
        Series(
            Key("groups by prediction", colour(0), "joined"),
            predicted,
            points["observed"],
            intervals,
        ),
        Series(Key("ideal", GREY, "dashed"), ends, ends),
    ]
    note = f"The mean of “{target}” in each group, with its 95% interval."
    return lines("Calibration", series, "Predicted", "Observed", note=note, square=True)
