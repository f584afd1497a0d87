"""`simulate`, for Python."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from flame_common.model import Model, load_model
from flame_common.system.terminal import showing
from flame_server.app import run_on
from flame_server.simulation.hospitals import standby
from flame_server.simulation.launcher import over_the_link, run_simulation

Data = str | os.PathLike[str] | pd.DataFrame


@dataclass
class Run:
    """A finished run. It can stand wherever its folder's path can."""

    folder: Path
    metrics: dict[str, Any]

    @cached_property
    def model(self) -> Model:
        return load_model(self.folder)

    def __fspath__(self) -> str:
        return str(self.folder)


def simulate(
    study: str | os.PathLike[str] | None = None,
    *,
    data: Data | Sequence[Data] | None = None,
    target: str | None = None,
    time: str | None = None,
    id: str | None = None,
    ignore: Sequence[str] | None = None,
    sites: int | None = None,
    site_column: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    verbose: bool = False,
) -> Run:
    """Run a study as `flame simulate` does. `settings` is `--set`: `{"network.rounds": 20}`.

    `data` is a file or a data frame to deal out, or a list with one for each hospital.
    With `time`, the column of times to an event, `target` says whether the event happened.
    `id` is the patient id's column, or `"none"` if every row is its own patient.
    Raises `FlameError` for a mistake in the study or its tables.
    """
    with standby() as hospitals, showing(logging.INFO if verbose else logging.WARNING):
        tables = [data] if isinstance(data, str | os.PathLike | pd.DataFrame) else data or ()
        files = [_as_file(t, hospitals.scratch / f"frame-{n}") for n, t in enumerate(tables, 1)]
        flags = {
            "data": files or None,
            "target": target,
            "outcome.time": time,
            "id": id,
            "ignore": ignore,
            "sites": sites,
            "site_column": site_column,
            "seed": seed,
        }
        overrides = {key: value for key, value in flags.items() if value is not None}
        folder = run_simulation(
            Path(study) if study else None,
            {**(settings or {}), **overrides},
            Path(out) if out else None,
            hospitals.scratch,
            over_the_link(hospitals, run_on),
        )
    return Run(folder.path, json.loads(folder.metrics.read_bytes()))


def _as_file(table: Data, spare: Path) -> Path:
    if not isinstance(table, pd.DataFrame):
        return Path(table)
    # Parquet keeps each column's type, but needs one type a column and names that are text.
    mixed = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    table.astype(dict.fromkeys(mixed, "str")).rename(columns=str).to_parquet(spare, index=False)
    return spare
