"""Table 1 as the run's CSV file, and as much of it as a report can hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from flame_common.data.table1 import Line, Table1, lines
from flame_server.output.csv import write_csv

_MOST_CHARACTERISTICS, _MOST_COLUMNS = 40, 6  # in the report


def write_table1(run: Path, metrics: Mapping[str, Any]) -> None:
    if not metrics.get("table1"):
        return
    table = Table1.model_validate(metrics["table1"])
    outcomes = (f"{metrics['target']} = {name}" for name in table.columns[1:])
    headings = ["characteristic", "level", "statistic", table.columns[0], *outcomes, "smd"]
    rows = [[line.name, line.level, line.statistic, *line.cells, line.smd] for line in lines(table)]
    rows += [["Note", note, *[""] * (len(headings) - 2)] for note in table.notes]
    write_csv(run / "table1.csv", pd.DataFrame(rows, columns=headings))


@dataclass(frozen=True)
class Excerpt:
    columns: tuple[str, ...]
    patients: list[str]
    characteristics: list[list[Line]]
    has_smd: bool
    notes: list[str]


def excerpt_of(metrics: Mapping[str, Any]) -> Excerpt | None:
    """A long table keeps the characteristics that the model rests on most, in their own order."""
    if not metrics.get("table1"):
        return None
    table, importance = Table1.model_validate(metrics["table1"]), metrics.get("importance") or {}
    # The follow-up time or the target is the last characteristic, and is always kept.
    outcome = table.characteristics[-1] if metrics.get("outcome") else None
    ranked = sorted(
        table.characteristics, key=lambda each: (each is not outcome, -importance.get(each.name, 0))
    )
    by_name: dict[str, list[Line]] = {each.name: [] for each in ranked[:_MOST_CHARACTERISTICS]}
    kept = tuple(each for each in table.characteristics if each.name in by_name)
    patients, *rest = (
        line._replace(cells=line.cells[:_MOST_COLUMNS])
        for line in lines(table.model_copy(update={"characteristics": kept}))
    )
    for line in rest:
        by_name[line.name].append(line)
    notes = list(table.notes)
    if len(kept) < len(ranked):
        which = f"the {len(kept)} most influential" if importance else f"the first {len(kept)}"
        notes.insert(
            0, f"These are {which} of {len(ranked):,} characteristics. table1.csv has all."
        )
    if (hidden := len(table.columns) - _MOST_COLUMNS) > 0:
        notes.insert(0, f"table1.csv has columns for {hidden} more of the outcomes.")
    return Excerpt(
        columns=table.columns[:_MOST_COLUMNS],
        patients=patients.cells,
        characteristics=[by_name[each.name] for each in kept],
        has_smd=len(table.columns) == 3,
        notes=notes,
    )
