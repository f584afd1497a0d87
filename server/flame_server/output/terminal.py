"""What the terminal shows before and after training."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flame_common.data.histories.outcomes import describe_outcomes
from flame_common.data.schema import Number
from flame_common.system.terminal import log, some
from flame_server.preprocessing import Prepared
from flame_server.storage.metrics import Metrics

_METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "weighted_f1": "Weighted F1",
    "precision": "Macro precision",
    "recall": "Macro recall",
    "kappa": "Kappa",
    "mcc": "MCC",
    "roc_auc": "ROC-AUC",
}


def show_cohort(prepared: Prepared) -> None:
    schema = prepared.inputs
    rows = ", ".join(f"{sum(counts):,} {part}" for part, counts in prepared.rows.items())
    by_class = zip(schema.classes, *prepared.rows.values(), strict=True)
    numbers = sum(isinstance(feature, Number) for feature in schema.features)
    if len(prepared.rows) == 1:
        rows = f"about {sum(prepared.rows['train']):,} training patients (a noisy count)"
    if prepared.unlabelled:
        rows += f", {prepared.unlabelled:,} with no label"
    log.info("Sites: %s", some(prepared.sites))
    for step in prepared.exclusions:
        log.info("Excluded by %s: %s", " and ".join(f"'{rule}'" for rule in step.rules), step.text)
    log.info("Rows: %s", rows)
    log.info("Classes: %s", ", ".join(f"{name} ({sum(counts):,})" for name, *counts in by_class))
    if prepared.conversion and "censored" in prepared.conversion:
        log.info("Conversion: %s.", describe_outcomes(prepared.conversion))
    log.info("Features: %d numeric, %d categorical", numbers, len(schema.features) - numbers)
    for reason in dict.fromkeys(prepared.left_out.values()):
        names = [name for name, why in prepared.left_out.items() if why == reason]
        log.info("Left out (%s): %s", reason, some(names))
    for warning in prepared.warnings:
        log.warning("%s", warning)


def as_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n" + "\n".join(lines)


def _figure(value: float | None, interval: Sequence[float] | None = None) -> str:
    if value is None:
        return "–"
    return f"{value:.3f}" + (f" ({interval[0]:.2f}–{interval[1]:.2f})" if interval else "")


def show_results(metrics: Metrics) -> None:
    fusion, test = metrics["fusion"], metrics["test"]
    if len(fusion["weights"]) > 1:
        weights = ", ".join(
            f"{member} {weight:.2f}" for member, weight in fusion["weights"].items()
        )
        log.info("Fusion weights: %s (%s).", weights, fusion["reason"])
    if (decision := fusion.get("decision")) and len(set(decision["weights"].values())) > 1:
        weights = ", ".join(f"{name} {weight:.2f}" for name, weight in decision["weights"].items())
        log.info(
            "Decision weights, for %s: %s.", _METRICS.get(decision["objective"], "cost"), weights
        )
    if epsilon := metrics["privacy"]["epsilon"]:
        log.info(
            "All that the run released is differentially private (ε = %g, δ = %g). "
            "Counts and figures carry noise, and count each patient once.",
            epsilon,
            metrics["privacy"]["delta"],
        )
    if test:
        show_figures(test, "test rows", metrics["classes"])
    else:
        log.info("There are no test rows, so there are no test figures.")
    if held_out := metrics.get("held_out"):
        show_figures(held_out, f"rows held out at {some(held_out['names'])}", metrics["classes"])
    if sites := metrics.get("sites_alone"):
        _show_sites_alone(sites)
    if metrics["pooled_rows"]:
        log.info("The coordinator trained on rows pooled from the sites, as only a simulation can.")
    if metrics["synthetic"]:
        log.info("The data are synthetic, so these figures say nothing about real patients.")


def show_figures(test: Mapping[str, Any], what: str, classes: Sequence[str]) -> None:
    log.info("\nOn %s %s, with 95%% intervals:", f"{test['rows']:,}", what)
    models = test["models"]
    figures = (
        [title, *(_figure(model[key], model["intervals"][key]) for model in models.values())]
        for key, title in _METRICS.items()
    )
    log.info("%s", as_table([["", *models], *figures]))
    fused, keys = models["fused"], ("precision", "recall", "f1")
    header = ["Fused", "Rows", "Precision", "Recall", "F1", "Predicted as:", *classes]
    by_class = (
        [name, row["support"], *(_figure(row[key]) for key in keys), "", *predicted]
        for (name, row), predicted in zip(
            fused["per_class"].items(), fused["confusion"], strict=True
        )
    )
    log.info("%s\n", as_table([header, *by_class]))
    if absent := [f"'{name}'" for name, row in fused["per_class"].items() if not row["support"]]:
        log.warning(
            "No row is of %s, so these figures cannot show whether it is found.", some(absent)
        )


def _show_sites_alone(sites: dict[str, Any]) -> None:
    columns = [(key, model) for key in ("macro_f1", "roc_auc") for model in ("alone", "federated")]
    header = ["Site", "Test rows", *(f"{_METRICS[key]} {model}" for key, model in columns)]
    rows = (
        [name, site["rows"], *(_figure(site[model][key]) for key, model in columns)]
        for name, site in sites.items()
    )
    log.info("%s\n", as_table([header, *rows]).lstrip())
