"""Every command, and Python, with the defaults on tables of several sizes.

    python -m benchmarks.sizes [2000x30 100000x50 1000000x50 2000x5000] [--keep FOLDER]
    python -m benchmarks.sizes --study -- [any flags of flame simulate]

A size is the rows and features of a synthetic CSV file with three classes. Times include start-up.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from benchmarks.measuring import FLAME, measure
from flame_server import load_model

SIZES = ["2000x30", "100000x50", "1000000x50", "2000x5000"]


def synthetic(rows, features):
    """Nine numbers decide the class, six of them by their products. Every tenth feature is text."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, features)).round(3)
    scores = values[:, :3] + values[:, 3:6] * values[:, 6:9] + rng.normal(size=(rows, 3))
    values[rng.random(values.shape) < 0.02] = np.nan
    columns = {f"x{index}": column for index, column in enumerate(values.T)}
    for name in list(columns)[9::10]:
        columns[name] = pd.cut(columns[name], [-9, -1, 0, 1, 9], labels=[*"abcd"]).astype("str")
    return pd.DataFrame({"patient_id": range(rows), **columns, "y": scores.argmax(axis=1)})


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
    print("  macro-F1:", {name: round(model["macro_f1"], 3) for name, model in models.items()})


def first_visit_seconds(run):
    started, command = time.perf_counter(), [FLAME, "dashboard", run, "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urllib.request.urlopen(re.findall(r"http://\S+", server.stdout.readline())[0]).read()
            return time.perf_counter() - started
        finally:
            server.kill()


def time_size(folder, rows, features):
    folder.mkdir(parents=True)
    table, one_row, run = folder / "table.csv", folder / "one.csv", folder / "run"
    frame = synthetic(rows, features)
    pyarrow.csv.write_csv(pyarrow.table(frame), table)
    frame[:1].to_csv(one_row, index=False)
    time_study(run, [f"--data={table}", "--target=y"])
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
    started = time.perf_counter()
    load_model(run).predict_proba(frame)
    show("Python predict_proba", f"{time.perf_counter() - started:6.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("given", nargs="*", metavar="SIZE")
    parser.add_argument("--study", action="store_true", help="time just this flame simulate")
    parser.add_argument("--keep", type=Path, help="a folder for the tables and runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if arguments.study:
            time_study(folder / "run", arguments.given)
            return
        for size in arguments.given or SIZES:
            print(size, flush=True)
            time_size(folder / size, *map(int, size.split("x")))


if __name__ == "__main__":
    main()
