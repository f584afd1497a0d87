"""Forest plots of the hospitals' figures."""

from flame_server.output.charts.drawing import Chart, Key, Mark, dots
from flame_server.output.charts.style import BLUE, GREY, ORANGE
from flame_server.output.pages import named
from flame_server.storage.record import Json

_MOST_SITES = 40
# Where a figure should be, and the most of its axis that is worth drawing.
_AXES = {
    "roc_auc": (None, (-0.02, 1.02)),
    "c_index": (None, (-0.02, 1.02)),
    "observed_expected": (1, (-0.02, 4)),
    "calibration_slope": (1, (-1, 4)),
}


def forests(hospitals: Json) -> list[Chart]:
    """For each figure that has a mean or a site that released it."""
    charts = []
    for name, across in hospitals["figures"].items():
        own = {site: found[name] for site, found in hospitals["released"].items() if name in found}
        rows = [
            (site, [Mark(Key("", GREY), each["value"], each["interval"])])
            for site, each in list(own.items())[:_MOST_SITES]
        ]
        note = f"Only the first {_MOST_SITES} hospitals are drawn." if len(own) > len(rows) else ""
        if mean := across["mean"]:
            label = f"Mean of {across['sites']}"
            rows.append((label, [Mark(Key("", BLUE), mean["value"], mean["interval"])]))
        if spread := across["spread"]:
            mark = Mark(Key("", ORANGE), mean["value"], spread["prediction"])
            rows.append(("A new hospital", [mark]))
        if own or spread:
            (ideal, limits), title = _AXES[name], f"{named(name)}, with 95% intervals"
            charts.append(dots(title, rows, named(name), note=note, marked_x=ideal, limits=limits))
    return charts
