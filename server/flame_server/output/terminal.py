"""What the terminal shows before and after training."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from flame_common.data.histories.outcomes import describe_outcomes
from flame_common.data.schema import Number
from flame_common.scoring.outcomes.figures import OF_A_HORIZON, OF_A_NUMBER
from flame_common.system.terminal import log, some
from flame_server.output.outcome_readings import points_of
from flame_server.output.pages import named, percent
from flame_server.output.readings import legible, on_calibration, on_hospitals, on_net_benefit
from flame_server.output.validation import validation_of
from flame_server.preprocessing import Prepared
from flame_server.storage.metrics import Metrics
from flame_server.storage.record import Json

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
    "brier": "Brier score",
}
_OF_RISK_CLASS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "observed_expected": "Observed / expected",
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}
_OF_OUTCOMES = {
    "roc_auc": "AUC",
    "brier": "Brier score",
    "r2": "R-squared",
    "coverage": "Within the 90% interval",
    "width": "Its mean width",
}


def show_cohort(prepared: Prepared) -> None:
    schema = prepared.inputs
    rows = ", ".join(f"{sum(counts):,} {part}" for part, counts in prepared.rows.items())
    if folds := len(prepared.fold_rows):
        everyone = sum(map(sum, prepared.rows.values()))
        rows = f"{everyone:,}, cross-validated in {folds} folds"
        rows += ", one for each site" if prepared.scope.fold_sites else ""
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
    sizes = ", ".join(f"{name} ({sum(counts):,})" for name, *counts in by_class)
    if schema.outcome.kind != "continuous":
        log.info("%s: %s", "Follow-up" if schema.scored else "Classes", sizes)
    if prepared.conversion:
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
    return f"{value:z.3f}" + (f" ({_between(interval)})" if interval else "")


def _between(interval: Sequence[float]) -> str:
    low, high = interval
    digits = 2 if high - low >= 0.02 else 3 if high - low >= 0.002 else 4
    return f"{low:.{digits}f}{' to ' if low < 0 else '–'}{high:.{digits}f}"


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
    if (epsilon := metrics["privacy"]["epsilon"]) and not metrics["privacy"]["seeded_noise"]:
        log.info(
            "All that the run released is differentially private (ε = %g, δ = %g). "
            "Counts and figures carry noise, and count each patient once.",
            epsilon,
            metrics["privacy"]["delta"],
        )
    if test:
        validation = validation_of(metrics)
        by_site = ", each site left out in turn" if validation.kind == "sites" else ""
        show_figures(dict(test), f"{validation.adjective} rows{by_site}", dict(metrics))
    elif not metrics.get("held_out"):
        log.info("There are no test rows, so there are no test figures.")
    if held_out := metrics.get("held_out"):
        show_figures(dict(held_out), f"rows held out at {some(held_out['names'])}", dict(metrics))
    if sites := metrics.get("sites_alone"):
        if metrics.get("fold_rows"):
            log.info("Each site alone is compared on the first fold only:")
        _show_sites_alone(sites)
    if metrics["pooled_rows"]:
        log.info("The coordinator trained on rows pooled from the sites, as only a simulation can.")
    if metrics["synthetic"]:
        log.info("The data are synthetic, so these figures say nothing about real patients.")


def show_figures(test: Json, what: str, about: Json) -> None:
    """`about` is the run's metrics, or an evaluation."""
    log.info("\nOn %s %s, with 95%% intervals:", f"{test['rows']:,}", what)
    if "kind" in test:
        _show_outcome(test, about)
    else:
        is_private = about.get("privacy", {}).get("epsilon")
        _show_classes(legible(test) if is_private else test, about["classes"])


def _across(models: Mapping[str, Json], key: str) -> list[str]:
    """The members' intervals would make the table too wide, and are in the report."""
    return [
        _figure(own.get(key), own["intervals"].get(key) if name == "fused" else None)
        for name, own in models.items()
    ]


def _show_outcome(test: Json, about: Json) -> None:
    models = test["models"]

    def rows(keys: Sequence[str], columns: Mapping[str, Json], indent: str = "") -> list[list[str]]:
        return [[indent + _OF_OUTCOMES.get(k, named(k)), *_across(columns, k)] for k in keys]

    table = rows((*OF_A_NUMBER, "width") if test["kind"] == "continuous" else ["c_index"], models)
    for horizon, observed in test.get("observed", {}).items():
        table.append([f"At {horizon}:", *[""] * len(models)])
        table += rows(
            (*OF_A_HORIZON, "mean_risk"),
            {name: own["by_horizon"][horizon] for name, own in models.items()},
            "  ",
        )
        table.append(
            [
                "  Observed risk",
                *[""] * (len(models) - 1),
                _figure(observed["value"], observed["interval"]),
            ]
        )
    if not test["withheld"]:
        log.info("%s\n", as_table([["", *models], *table]))
    for text in points_of(test, about).values():
        log.info("%s", text)
    _show_hospitals(test)


def _show_classes(test: Json, classes: Sequence[str]) -> None:
    models = test["models"]
    titles = dict(_METRICS)
    if "hospitals" in test and not test["hospitals"]["are_dealt"]:
        titles["roc_auc"] = "ROC-AUC, hospitals pooled"

    def rows(titles: Mapping[str, str], indent: str = "") -> list[list[str]]:
        found = [[indent + title, *_across(models, key)] for key, title in titles.items()]
        return [row for row in found if set(row[1:]) != {"–"} or row[0] == titles.get("roc_auc")]

    table = as_table([["", *models], *rows(titles), *(of_class := rows(_OF_RISK_CLASS, "  "))])
    lines = table.split("\n")
    if of_class:  # apart from the table, which a long name would widen
        lines.insert(-len(of_class), f"For '{test['risk_class']}':")
    log.info("%s", "\n".join(lines))
    fused, keys = models["fused"], ("precision", "recall", "f1")
    header = ["Fused", "Rows", "Precision", "Recall", "F1", "Predicted as:", *classes]
    by_class = (
        [name, row["support"], *(_figure(row[key]) for key in keys), "", *predicted]
        for (name, row), predicted in zip(
            fused["per_class"].items(), fused["confusion"], strict=True
        )
    )
    log.info("%s\n", as_table([header, *by_class]))
    _show_reading(test)
    if absent := [f"'{name}'" for name, row in fused["per_class"].items() if not row["support"]]:
        log.warning(
            "No row is of %s, so these figures cannot show whether it is found.", some(absent)
        )


def _show_reading(test: Json) -> None:
    """What the table alone would let a reader get wrong."""
    if test.get("is_swamped"):
        log.info("There are too few test patients for ROC-AUC to show through the noise.")
    fused = test["models"]["fused"]
    supports = {name: row["support"] for name, row in fused["per_class"].items()}
    commonest = max(supports, key=supports.__getitem__)
    if everyone := sum(supports.values()):
        log.info(
            "It is right for %s, and always answering '%s' would be for %s.",
            percent(fused["accuracy"]),
            commonest,
            percent(supports[commonest] / everyone),
        )
    for say in (on_calibration, on_net_benefit, on_hospitals):
        if sentence := say(test):
            log.info("%s", sentence)
    _show_hospitals(test)


def _show_hospitals(test: Json) -> None:
    across = test.get("hospitals", {}).get("figures", {})
    rows = [
        [
            named(name),
            each["sites"],
            _figure(each["mean"]["value"], each["mean"]["interval"]),
            *(
                [_figure(s["tau"]), percent(s["i_squared"]), _between(s["prediction"])]
                if (s := each["spread"])
                else ["–"] * 3
            ),
        ]
        for name, each in across.items()
        if each["mean"]
    ]
    if rows:
        header = ["Within a hospital", "Sites", "Mean", "Tau", "I-squared", "At a new hospital"]
        log.info("%s\n", as_table([header, *rows]))


def _show_sites_alone(sites: dict[str, Any]) -> None:
    columns = [(key, model) for key in ("macro_f1", "roc_auc") for model in ("alone", "federated")]
    header = ["Site", "Rows scored", *(f"{_METRICS[key]} {model}" for key, model in columns)]
    rows = (
        [name, site["rows"], *(_figure(site[model][key]) for key, model in columns)]
        for name, site in sites.items()
    )
    log.info("%s\n", as_table([header, *rows]).lstrip())
