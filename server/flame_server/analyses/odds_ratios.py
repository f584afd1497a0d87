"""The linear member as odds ratios, and the run's file of the unpenalised regression."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flame_common.data.schema import Number, Schema
from flame_common.members.linear.predictor import Linear
from flame_server.output.csv import write_csv
from flame_server.storage.metrics import Metrics

_LARGEST_LOG = 700  # beyond it a float overflows
# For each family, the name of its file and of its rows in metrics.json.
TABLES = {"logistic": "odds_ratios", "cox": "hazard_ratios", "least squares": "coefficients"}
PROPORTIONAL_HAZARDS = "proportional_hazards_p"
COLUMNS = (
    *("input", "class", "against", "baseline_level", "per_unit", "per_deviation"),
    *("low", "high", "p_value", "note"),
)


def ratio_of(log: float) -> float:
    return float(np.exp(np.clip(log, -_LARGEST_LOG, _LARGEST_LOG)))


def odds_ratios(
    linear: Linear, schema: Schema, untrained: Collection[int] = ()
) -> list[dict[str, Any]]:
    """For each input, the odds of each class against the first, all other inputs being equal.

    A level is compared with its category's commonest, which is therefore not listed. Classes that
    were not learnt from, by their positions in `untrained`, have no odds.
    """
    numbers = {f.name: f.scale for f in schema.features if isinstance(f, Number)}
    position = {name: index for index, name in enumerate(schema.input_names)}
    first, *others = (at for at in range(len(schema.classes)) if at not in untrained)
    logs = linear.weights[:, others] - linear.weights[:, [first]]
    effects = [(name, None, logs[position[name]]) for name in numbers]
    levels: list[tuple[str, str | None, Any]] = []
    for feature in schema.features:
        if isinstance(feature, Number):
            continue
        # A level with no input of its own is all zeros.
        own = {
            level: logs[position[name]]
            if (name := f"{feature.name} = {level}") in position
            else np.zeros_like(logs[0])
            for level in feature.levels
        }
        base = own.pop(feature.mode or "", 0)
        levels += [
            (f"{feature.name} = {level}", feature.mode or "", log - base)
            for level, log in own.items()
        ]
    return [
        {
            "input": name,
            "class": schema.classes[other],
            "against": schema.classes[first],
            "baseline_level": baseline,
            "per_unit": ratio_of(log / numbers.get(name, 1)),
            "per_deviation": float(np.exp(log)) if baseline is None else None,
        }
        for name, baseline, by_class in [*effects, *levels]
        for other, log in zip(others, by_class, strict=True)
    ]


def write_regression(run: Path, metrics: Metrics) -> None:
    """Never the linear member's ratios, which its penalty shrinks by an unknown amount."""
    inference: Mapping[str, Any] = metrics.get("inference") or {}
    for name in inference.keys() & TABLES.values():
        rows = inference[name] or [{"note": inference["withheld"]}]
        checks = [PROPORTIONAL_HAZARDS] if name == TABLES["cox"] else []
        write_csv(run / f"{name}.csv", pd.DataFrame(rows, columns=[*COLUMNS, *checks]))
