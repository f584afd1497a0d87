"""The unpenalised regression's ratios, from metrics.json."""

from flame_server.output.charts.drawing import Chart, Key, Mark, forest
from flame_server.output.charts.style import BLUE, ORANGE
from flame_server.storage.record import Json

_MOST_ROWS = 20  # so that a chart fits a page


def ratios(inference: Json) -> list[Chart]:
    """Charts for each class. A number's ratio is for about a standard deviation."""
    name = "Hazard ratio" if "hazard_ratios" in inference else "Odds ratio"
    by_class: dict[str, list[tuple[str, Mark]]] = {}
    for row in inference.get("hazard_ratios") or inference.get("odds_ratios", ()):
        if row["per_unit"] is not None:
            by_class.setdefault(row["class"], []).append(_marked(row))
    charts = []
    for event, rows in by_class.items():
        pages = -(-len(rows) // _MOST_ROWS)
        for page in range(pages):
            own = rows[len(rows) * page // pages : len(rows) * (page + 1) // pages]
            title = f"{name}s of “{event}”, " + ("continued" if page else "with 95% intervals")
            charts.append(forest(title, own, f"{name} (log scale)"))
    return charts


def _marked(row: Json) -> tuple[str, Mark]:
    key = Key("with a prior", ORANGE, "dot") if row["note"] else Key("", BLUE)
    units = row.get("units_charted", 1)
    ratio, low, high = (row[figure] ** units for figure in ("per_unit", "low", "high"))
    return row["input"] + ("" if units == 1 else f", per {units:g}"), Mark(key, ratio, (low, high))
