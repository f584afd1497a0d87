"""A comparison's report.html: like a run's, one file with no script."""

from collections import defaultdict
from pathlib import Path

from flame_common.system.files import write_atomically
from flame_server.compare import text
from flame_server.compare.measures import title_of
from flame_server.compare.results import Leaderboard, Record, Results
from flame_server.output.charts.drawing import Chart, Key, Mark, bars, colour, dots
from flame_server.output.charts.style import BLUE, GREY, ORANGE
from flame_server.output.pages import named, render

_KEYS = {
    "federated": Key("federated", BLUE, "dot"),
    "reference": Key("with the coordinator's own table", ORANGE, "dot"),
    "pooled": Key("needs pooled rows", GREY, "dot"),
}


def write_page(results: Results, path: Path) -> None:
    tables = [table for table in results.tables.values() if table.scored]
    leaders = _leaders(results)
    # Macro recall is the balanced accuracy again, and would push p off the page.
    metrics = [metric for metric in results.measures.metrics if metric != "recall"]
    page = render(
        "comparison.html",
        results=results,
        study=results.study,
        prepared=results.prepared,
        text=text,
        metrics=metrics,
        titles=list(map(title_of, metrics)),
        tables=[(table, _charts(table, results)) for table in tables],
        leaders=leaders,
        overall=results.overall,
        weights=_weights(results),
    )
    write_atomically(path, page.encode(errors="replace"))


def _leaders(results: Results) -> list[Record]:
    """The best of each family, best first. Other partitions into sites do not compete."""
    rows = [r for r in results.rows if r["status"] == "ok" and r["comparison"] != "alpha"]
    leaders: dict[str, Record] = {}
    for row in sorted(rows, key=lambda row: -row[results.measures.main]):
        leaders.setdefault(row["family"], row)
    return list(leaders.values())


def _charts(table: Leaderboard, results: Results) -> list[Chart]:
    rows, main = table.scored, table.measures.main
    marks = [
        (
            row["model"],
            [Mark(_KEYS[row["trained_on"]], row[main], (row[f"{main}_low"], row[f"{main}_high"]))],
        )
        for row in rows
    ]
    note = "A line is the 95% interval of one seed's test rows, averaged over the seeds."
    ranking = dots(title_of(main), marks, title_of(main), note=note)
    if table.name in ("strategies", "alpha"):
        return [_side_by_side(table, results), ranking]
    times = {row["model"]: row["cpu_seconds"] for row in rows}
    return [ranking, bars("Cost of tuning and training", times, "CPU seconds, over all sites")]


def _side_by_side(table: Leaderboard, results: Results) -> Chart:
    """A row for each strategy or α, in the plan's order, with a dot for each model."""
    figures = {row["model"]: row[table.measures.main] for row in table.scored}
    keys: dict[str, Key] = {}
    rows = defaultdict(list)
    for arm in results.arms[table.name]:
        if arm.name in figures:
            model, _, variant = arm.name.rpartition("@")
            key = keys.setdefault(model, Key(model, colour(len(keys) + 2), "dot"))
            label = variant.replace("alpha=", "α = ") if "=" in variant else named(variant)
            rows[label].append(Mark(key, figures[arm.name]))
    return dots("Alone and fused", list(rows.items()), title_of(table.measures.main))


def _weights(results: Results) -> list[Chart]:
    charts = []
    for fitness in dict.fromkeys(row["fitness"] for row in results.stability):
        rows = [
            (
                f"{row['model']}: {row['of'].removeprefix('weight_')}",
                [Mark(Key("", BLUE), row["mean"], (row["min"], row["max"]))],
            )
            for row in results.stability
            if row["fitness"] == fitness and row["of"].startswith("weight_")
        ]
        note = "A line runs from the least weight found to the most."
        charts.append(dots(f"Weights by {fitness}", rows, "Weight", note=note))
    return charts
