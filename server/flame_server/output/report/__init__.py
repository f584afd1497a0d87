"""RUN/report.html: one file with no script, which needs nothing else to be read or printed."""

from collections import Counter
from copy import deepcopy
from math import hypot
from pathlib import Path

from flame_common.errors import FlameError, require_classes
from flame_common.scoring.uncertainty import wilson_interval
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log
from flame_server.output.charts import effects, results, training
from flame_server.output.charts.flow import flow_chart
from flame_server.output.pages import render
from flame_server.output.report import notices
from flame_server.output.report.event import event_of
from flame_server.output.report.finding import class_rows, find, patient_interval, question
from flame_server.output.report.protections import protections_of
from flame_server.output.report.risks import risk_charts
from flame_server.output.table1 import excerpt_of
from flame_server.storage.record import Json, RunRecord

_MOST_ODDS = 10
_WIDEST_AUC_INTERVAL = 0.4
_FEWEST_ROWS = 5  # of a class in a subgroup, where the study sets no report.min_group


def write_report(path: Path) -> None:
    run = RunRecord(path)
    if not run.files.metrics.is_file():
        raise FlameError(f"{path} has no metrics.json. Give the folder of a finished run.")
    require_classes(run.refresh().metrics.get("outcome", {}).get("kind"), "`flame report`")
    write_atomically(run.files.report, report_of(run.refresh()).encode(errors="replace"))
    log.info("The report is %s", run.files.report)


def report_of(run: RunRecord) -> str:
    for file, content in ((run.files.study, run.study), (run.files.rounds, run.rounds)):
        if not content:
            raise FlameError(
                f"{file} is missing or empty, and the report needs it to say how the model was "
                "made. Copy the whole run folder again."
            )
    metrics: Json = run.metrics | {
        key: _completed(run.metrics.get(key), run.setting("report.min_group") or _FEWEST_ROWS)
        for key in ("test", "held_out")
    }
    if not metrics["test"] and metrics.get("held_out"):  # those rows are then the only test
        metrics = metrics | {"test": metrics["held_out"], "held_out": None}
    if metrics["privacy"]["epsilon"]:
        metrics = metrics | {key: _legible(metrics.get(key)) for key in ("test", "held_out")}
    test, alone, importance = map(metrics.get, ("test", "sites_alone", "importance"))
    held_out, event = metrics.get("held_out"), event_of(metrics)
    return render(
        "report.html",
        run=run,
        metrics=metrics,
        test=test,
        question=question(metrics),
        event=event,
        finding=find(metrics, event),
        alerts=notices.alerts(run),
        warnings=notices.warnings(run),
        omissions=notices.omissions(run, metrics),
        standings=_standings(alone or {}),
        protections=protections_of(run),
        flow=flow_chart(run),
        table1=excerpt_of(metrics),
        class_rows=class_rows,
        strongest_odds=_strongest_odds,
        charts={
            "members": results.members(test) if test else [],
            "curves": results.curves(test, event) if test else [],
            "subgroups": results.subgroups(test) if test else None,
            "held_out": results.curves(held_out, event) if held_out else [],
            "held_out_subgroups": results.subgroups(held_out) if held_out else None,
            "risks": risk_charts(test, event),
            "held_out_risks": risk_charts(held_out, event),
            "convergence": training.convergence([run]),
            "fusion": training.fusion_search(metrics["fusion"]),
            "sites_alone": results.sites_alone(alone) if alone else None,
            "effects": effects.ratios(metrics.get("inference") or {}),
            "importance": results.importance(importance) if importance else None,
        },
    )


def _completed(scored: Json | None, fewest_rows: int) -> Json | None:
    """With the keys that runs of earlier releases lack, and a lone member only as it is used."""
    if not scored:
        return None
    defaults: Json = {"cell_noise": 0, "withheld_classes": [], "withheld_groups": {}}
    scored = defaults | deepcopy(scored)
    if len(scored["models"]) == 2:
        scored |= {"models": {"fused": scored["models"]["fused"]}, "mcnemar": None}
    for groups in scored.get("subgroups", {}).values():
        for group in filter(None, groups.values()):
            interval = wilson_interval(group["accuracy"] * group["rows"], group["rows"])
            group.setdefault("accuracy_interval", interval)
            group["found"] = [
                _found(scored, row[index], sum(row), fewest_rows)
                for index, row in enumerate(group["confusion"])
            ]
    return scored


def _found(
    scored: Json, right: int, rows: int, fewest_rows: int
) -> tuple[float | None, tuple[float, float] | None]:
    """The share of a class that is found in a subgroup, and its interval, for two classes."""
    noise = scored["cell_noise"]
    if rows < fewest_rows + 6 * noise:
        return None, None
    share = right / rows
    return share, patient_interval(scored, right, rows, noise * hypot(share, 1 - share) / rows)


def _standings(by_site: Json) -> Counter[str]:
    """How many sites' macro-F1 is higher, the same or lower when federated, as it is printed."""
    standings: Counter[str] = Counter()
    for own in by_site.values():
        alone, federated = (round(own[kind]["macro_f1"], 2) for kind in ("alone", "federated"))
        standings["same" if federated == alone else "higher" if federated > alone else "lower"] += 1
    return standings


def _legible(scored: Json | None) -> Json | None:
    """Less any AUCs and curves that protective noise swamps, which a reader would take as real."""
    interval = scored and scored["models"]["fused"]["intervals"]["roc_auc"]
    if not scored or not interval or interval[1] - interval[0] <= _WIDEST_AUC_INTERVAL:
        return scored
    scored = deepcopy(scored) | {"curves": {}, "is_swamped": True}
    for model in scored["models"].values():
        for figures in (model, model["intervals"], *model["per_class"].values()):
            figures["roc_auc"] = None
    return scored


def _strongest_odds(ratios: list[Json]) -> list[Json]:
    """Halving the odds is as strong as doubling them."""

    def strength(ratio: Json) -> float:
        odds = ratio["per_deviation"] or ratio["per_unit"] or 1
        return float(max(odds, 1 / odds))

    return sorted(ratios, key=strength, reverse=True)[:_MOST_ODDS]
