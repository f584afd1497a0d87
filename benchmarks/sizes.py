"""Every command, and Python, with the defaults on tables of several sizes.

    python -m benchmarks.sizes [2000x30 100000x50 1000000x50 2000x5000] [--keep FOLDER]
    python -m benchmarks.sizes 10000x50 --outcomes classes survival continuous
    python -m benchmarks.sizes 1000000x50 --only-simulate --set split.test=0.2
    python -m benchmarks.sizes --study -- [any flags of flame simulate]

A size is the rows and features of a synthetic CSV file. Its outcome is three classes, a censored
time to an event, or a number. Times include start-up.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
import urllib.request
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from benchmarks.measuring import FLAME, measure
from flame_server import load_model

SIZES = ["2000x30", "100000x50", "1000000x50", "2000x5000"]
FIGURES = {"classes": "macro_f1", "survival": "c_index", "continuous": "r2"}


def synthetic(rows, features, outcome="classes"):
    """Nine numbers decide the outcome, six by their products. Every tenth feature is text."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, features)).round(3)
    scores = values[:, :3] + values[:, 3:6] * values[:, 6:9] + rng.normal(size=(rows, 3))
    values[rng.random(values.shape) < 0.02] = np.nan
    columns = {f"x{index}": column for index, column in enumerate(values.T)}
    for name in list(columns)[9::10]:
        columns[name] = pd.cut(columns[name], [-9, -1, 0, 1, 9], labels=[*"abcd"]).astype("str")
    targets = {"y": scores.argmax(axis=1) if outcome == "classes" else scores.sum(axis=1).round(3)}
    if outcome == "survival":
        days = rng.exponential(2000 * np.exp(-targets["y"] / 3))
        followed = rng.uniform(1, 3650, rows)
        targets = {"days": np.ceil(np.minimum(days, followed)), "y": (days <= followed).astype(int)}
    return pd.DataFrame({"patient_id": range(rows), **columns, **targets})


def show(name, cost):
    print(f"  {name:22} {cost}", flush=True)


def time_study(run, flags):
    show("simulate", measure([FLAME, "simulate", *flags, f"--out={run}"]))
    rounds = pd.read_json(run / "rounds.jsonl", lines=True)
    rounds["MB a site"] = rounds["bytes_up"] / rounds["sites"].max() / 1e6
    by_phase = rounds.assign(rounds=1).groupby(
        [key for key in ("phase", "member") if key in rounds], sort=False, dropna=False
    )
    print(by_phase[["rounds", "seconds", "MB a site"]].sum().round(1).to_string())
    models = json.loads((run / "metrics.json").read_text())["test"]["models"]
    for figure in FIGURES.values():
        found = {name: round(own[figure], 3) for name, own in models.items() if own.get(figure)}
        if found:
            print(f"  {figure}:", found)


def first_visit_seconds(run):
    started, command = time.perf_counter(), [FLAME, "dashboard", run, "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urllib.request.urlopen(re.findall(r"http://\S+", server.stdout.readline())[0]).read()
            return time.perf_counter() - started
        finally:
            server.kill()


def time_size(folder, rows, features, outcome, settings, only_simulate):
    folder.mkdir(parents=True)
    table, one_row, run = folder / "table.csv", folder / "one.csv", folder / "run"
    frame = synthetic(rows, features, outcome)
    pyarrow.csv.write_csv(pyarrow.table(frame), table)
    frame[:1].to_csv(one_row, index=False)
    flags = [f"--data={table}", "--target=y", *(f"--set={setting}" for setting in settings)]
    time_study(run, [*flags, "--time=days"] if outcome == "survival" else flags)
    if only_simulate:
        return
    commands = {
        "predict": ["predict", run, table, f"--out={folder}/all.csv"],
        "predict one row": ["predict", run, one_row, f"--out={folder}/first.csv"],
        "explain one row": ["predict", run, one_row, f"--out={folder}/why.csv", "--explain"],
        "evaluate": ["evaluate", run, table, f"--out={folder}/evaluation.json"],
        "report": ["report", run],
    }
    for name, arguments in commands.items():
        show(name, measure([FLAME, *arguments]))
    show("dashboard's first page", f"{first_visit_seconds(run):6.1f} s")
    started, method = time.perf_counter(), "predict_proba" if outcome == "classes" else "predict"
    getattr(load_model(run), method)(frame)
    show(f"Python {method}", f"{time.perf_counter() - started:6.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("given", nargs="*", metavar="SIZE")
    parser.add_argument("--study", action="store_true", help="time just this flame simulate")
    parser.add_argument("--outcomes", nargs="+", choices=FIGURES, default=["classes"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--only-simulate", action="store_true", help="time no other command")
    parser.add_argument("--keep", type=Path, help="a folder for the tables and runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if arguments.study:
            time_study(folder / "run", arguments.given)
            return
        for size, outcome in product(arguments.given or SIZES, arguments.outcomes):
            print(size, outcome, flush=True)
            shape, choices = map(int, size.split("x")), (arguments.set, arguments.only_simulate)
            time_size(folder / f"{size}-{outcome}", *shape, outcome, *choices)


if __name__ == "__main__":
    main()
