"""The parts of the report that hold only for an outcome of classes."""

from flame_server.output.charts import results
from flame_server.output.report.classes.event import event_of
from flame_server.output.report.classes.finding import class_rows, find, question
from flame_server.output.report.classes.model import class_equation, class_events, class_methods
from flame_server.output.report.classes.risks import risk_charts
from flame_server.output.report.classes.shown import as_shown, omissions, standings, strongest_odds
from flame_server.output.report.classes.tiles import tiles_of
from flame_server.output.report.equation import StoredModel
from flame_server.output.report.parts import Opening, OutcomeParts
from flame_server.output.validation import Validation
from flame_server.storage.record import Json, RunRecord

_FEW_PATIENTS = 100  # of a class, below which performance is imprecise


def class_parts(
    run: RunRecord, metrics: Json, validation: Validation, model: StoredModel | None
) -> OutcomeParts:
    metrics = metrics | {key: as_shown(run, metrics.get(key)) for key in ("test", "held_out")}
    test, held_out, alone = map(metrics.get, ("test", "held_out", "sites_alone"))
    event = event_of(metrics)
    finding = find(metrics, event, validation)
    charts: Json = {
        "curves": results.curves(test, event) if test else [],
        "subgroups": results.subgroups(test) if test else None,
        "risks": risk_charts(test, event),
        "held_out": results.curves(held_out, event) if held_out else [],
        "held_out_subgroups": results.subgroups(held_out) if held_out else None,
        "held_out_risks": risk_charts(held_out, event),
        "sites_alone": results.sites_alone(alone) if alone else None,
    }
    leading = [*charts["curves"][:1], *map(charts["risks"].get, ("calibration", "decision"))]
    return OutcomeParts(
        metrics=metrics,
        question=question(metrics),
        opening=Opening(
            finding.headline,
            finding.points,
            tiles_of(test, finding) if test else (),
            [chart for chart in leading if chart and event],
        ),
        methods=class_methods(run, metrics, event),
        events=class_events(metrics),
        equation=class_equation(metrics, event, model),
        template="report_classes.html",
        values={
            "event": event,
            "class_rows": class_rows,
            "standings": {key: standings(alone or {}, key) for key in ("macro_f1", "roc_auc")},
            "strongest_odds": strongest_odds,
        },
        charts=charts,
        limitations=_limitations(test) if test else (),
        omissions=omissions(test),
    )


def _limitations(test: Json) -> list[str]:
    sizes = {name: own["support"] for name, own in test["models"]["fused"]["per_class"].items()}
    if sizes[rarest := min(sizes, key=sizes.__getitem__)] >= _FEW_PATIENTS:
        return []
    return [
        f"Only {sizes[rarest]:,.0f} of the scored rows are “{rarest}”. With under {_FEW_PATIENTS} "
        "in a class, discrimination and calibration are imprecise."
    ]
