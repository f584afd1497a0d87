"""The four figures that a report of classes opens with."""

from flame_server.output.pages import figure, named, percent, span
from flame_server.output.report.classes.finding import ClassRow, Finding
from flame_server.output.report.parts import Tile
from flame_server.storage.record import Json


def tiles_of(test: Json, finding: Finding) -> list[Tile]:
    """Of a risk: discrimination, calibration and net benefit, as far as the run has them."""
    fused = test["models"]["fused"]
    if finding.event and finding.other:
        found = [
            _auc(test, finding.auc),
            _figure(fused, "calibration_slope", "; ideal 1"),
            _figure(fused, "observed_expected", "; ideal 1"),
            _net_benefit(test, finding.event),
            _found("Sensitivity", finding.event),
            _found("Specificity", finding.other),
            _figure(fused, "macro_f1"),
        ]
    else:
        interval = f"95% CI {span(fused['intervals']['accuracy'])}"
        found = [
            _auc(test, finding.auc),
            Tile("Accuracy", percent(fused["accuracy"]), interval),
            _figure(fused, "macro_f1"),
            _found("Weakest class", finding.weakest) if finding.weakest else None,
        ]
    return [tile for tile in found if tile][:4]


def _interval(ends: list[float], digits: int = 2) -> str:
    return "95% CI " + (" to " if ends[0] < 0 else "–").join(figure(end, digits) for end in ends)


def _figure(fused: Json, key: str, more: str = "") -> Tile | None:
    if fused.get(key) is None or not (interval := fused["intervals"].get(key)):
        return None
    return Tile(named(key), figure(fused[key], 2), _interval(interval) + more)


def _auc(test: Json, auc: Json | None) -> Tile:
    if auc:
        label = "ROC-AUC within a hospital" if auc["within_hospitals"] else "ROC-AUC"
        return Tile(label, figure(auc["value"], 2), _interval(auc["interval"]))
    why = "too few patients" if test["withheld_classes"] else "needs two classes"
    return Tile("ROC-AUC", "–", "lost in the noise" if test.get("is_swamped") else why)


def _found(label: str, row: ClassRow) -> Tile:
    interval = f"95% CI {span(row.recall_interval)}, " if row.recall_interval else ""
    return Tile(label, percent(row.recall), f"{interval}of “{row.name}” found")


def _net_benefit(test: Json, event: ClassRow) -> Tile | None:
    """At the threshold nearest the event's rate, which no result had a say in."""
    if not (curve := test.get("curves", {}).get(event.name, {}).get("decision")):
        return None
    thresholds, rate = curve["thresholds"], event.rows / test["rows"]
    at = min(range(len(thresholds)), key=lambda place: abs(thresholds[place] - rate))
    benefit, low, high, treat_all = (
        100 * curve[key][at] for key in ("net_benefit", "low", "high", "treat_all")
    )
    return Tile(
        f"Net benefit at {percent(thresholds[at])} risk",
        f"{figure(benefit, 1)} in 100",
        f"{_interval([low, high], 1)}; treat all {figure(treat_all, 1)}",
    )
