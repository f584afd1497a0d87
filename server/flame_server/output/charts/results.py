"""How the finished model does, from metrics.json."""

from flame_server.output.charts.drawing import Chart, Key, Mark, Series, bars, colour, dots, lines
from flame_server.output.charts.style import BLUE, GREY, PALETTE
from flame_server.storage.record import Json

MOST_FEATURES = 15
_MOST_ROWS = 40  # the table beside a chart has the rest


def shown_curves(test: Json, event: str | None) -> Json:
    """Of two classes the event, as the other's curves mirror it. Of very many, the commonest."""
    by_class, stored = test["models"]["fused"]["per_class"], test.get("curves", {})
    by_size = sorted(stored, key=lambda name: by_class[name]["support"], reverse=True)
    shown = [event] if event in stored else by_size[: len(PALETTE)]
    return {name: curve for name, curve in stored.items() if name in shown}


def curves(test: Json, event: str | None) -> list[Chart]:
    by_class, shown = test["models"]["fused"]["per_class"], shown_curves(test, event)
    roc, precision = [], []
    for index, (name, curve) in enumerate(shown.items()):
        # Of two classes the model's own, from which a class's differs only by noise.
        auc, tint = (test["models"]["fused"] if event else by_class[name])["roc_auc"], colour(index)
        key = Key(f"{name} ({auc:.2f})" if auc is not None else name, tint)
        roc.append(Series(key, curve["false_positive_rate"], curve["recall"]))
        if (average := curve["average_precision"]) is not None:
            key = Key(f"{name} ({average:.2f})", tint)
            precision.append(Series(key, curve["recall"], curve["precision"]))
    if not shown:
        return []
    is_pooled = "hospitals" in test and not test["hospitals"]["are_dealt"]
    charts = [
        lines(
            "ROC, hospitals pooled" if is_pooled else "ROC",
            roc,
            "1 − specificity",
            "Sensitivity",
            note="In brackets, the area under the curve. The dotted line is chance.",
            shares=1,
            diagonal=True,
        ),
        lines(
            "Precision and recall",
            precision,
            "Recall (sensitivity)",
            "Precision (PPV)",
            note="In brackets, the average precision."
            + (
                " A class with too few rows for the noise is left out."
                if len(precision) < len(roc)
                else ""
            ),
            shares=1,
        ),
    ]
    return [chart for chart in charts if chart.legend]  # the page explains one with no curve


def sites_alone(by_site: Json) -> Chart:
    keys = {"alone": Key("trained alone", GREY, "dot"), "federated": Key("federated", BLUE, "dot")}
    rows = [
        (site, [Mark(key, figures[kind]["macro_f1"]) for kind, key in keys.items()])
        for site, figures in list(by_site.items())[:_MOST_ROWS]
    ]
    return dots("Macro-F1 on each site’s own patients", rows, "Macro-F1")


def subgroups(test: Json) -> Chart | None:
    rows = [
        (f"{column}: {name}", [Mark(Key("", colour(index)), group["accuracy"], interval)])
        for index, (column, groups) in enumerate(test.get("subgroups", {}).items())
        for name, group in groups.items()
        if group
        for interval in [group["accuracy_interval"]]
    ]
    if not rows:
        return None
    return dots(
        "Accuracy, with 95% intervals",
        rows[:_MOST_ROWS],
        "Accuracy",
        note="The dotted line is the accuracy on all scored rows.",
        marked_x=test["models"]["fused"]["accuracy"],
        shares=True,
    )


def importance(by_column: dict[str, float]) -> Chart:
    ranked = sorted(by_column.items(), key=lambda item: -item[1])[:MOST_FEATURES]
    title = f"The {len(ranked)} most influential of {len(by_column):,} columns"
    return bars(
        title if len(ranked) < len(by_column) else "Influence of each column",
        dict(ranked),
        "Mean absolute SHAP value",
    )
