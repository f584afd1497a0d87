"""The parts of the report that hold only for a survival or continuous outcome."""

from flame_server.output.charts.outcomes import group_name
from flame_server.output.outcome_readings import digits_for, points_of
from flame_server.output.report.classes.finding import question
from flame_server.output.report.equation import StoredModel
from flame_server.output.report.outcomes import continuous, survival
from flame_server.output.report.parts import Opening, OutcomeParts
from flame_server.output.validation import Validation
from flame_server.storage.record import Json


def outcome_parts(metrics: Json, validation: Validation, model: StoredModel | None) -> OutcomeParts:
    kind, test = metrics["outcome"]["kind"], metrics["test"]
    own = survival if kind == "survival" else continuous
    asked = survival.question(metrics) if kind == "survival" else question(metrics)
    charts = {key: own.charts(metrics.get(key), metrics) for key in ("test", "held_out")}
    points = points_of(test, metrics) if test else {"How good": "Unknown: no rows were scored."}
    opening = Opening(f"A model of {asked} was trained, but its performance is not known.", points)
    if test and not test["withheld"]:
        headline, tiles = own.headline(test, metrics, asked, validation.basis(test))
        opening = Opening(
            headline, points, tiles, [each for each in charts["test"]["leading"] if each]
        )
    not_computed = f"Not computed for a {kind} outcome."
    omissions = dict.fromkeys(("Subgroups", "Training alone against federated"), not_computed)
    if kind == "continuous" and len(metrics["sites"]) > 1:
        omissions["Differences between hospitals"] = not_computed
    return OutcomeParts(
        metrics=metrics,
        question=asked,
        opening=opening,
        methods=own.methods(metrics),
        events=own.events(metrics),
        equation=own.equation(model) if model and model.linear else None,
        template="report_outcomes.html",
        values={"digits_for": digits_for, "group_name": group_name},
        charts=charts,
        limitations=list(own.limitations(metrics)),
        omissions=omissions,
    )
