"""Federated trees in FLAME and in XGBoost on the standard shape, side by side.

    python -m benchmarks.trees [--repeats 3] [--xgboost PYTHON]

FLAME runs through its own command, with TLS, masks, cell noise and the audit log. XGBoost has no
encryption, and runs in a network namespace that has only loopback. PYTHON is an interpreter that
has xgboost. Both are timed from binning to the last tree, and scored on the same unseen rows.
FLAME's accuracy varies with its seed, so each repeat has its own and the mean is shown.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import standard_shape as shape
from benchmarks.isolation import run_isolated
from benchmarks.measuring import FLAME
from benchmarks.standard_round import write_tables
from flame_server import load_model

# Like XGBoost, the trees alone, which learn from training rows only.
SETTINGS = [
    "split.column=part",
    "network.model=none",
    "linear.enabled=false",
    "fusion.refit=false",
    "fusion.calibrate=false",
    "fusion.objective=accuracy",
]
# About the fewest rounds that match XGBoost. Higher rates have no better validation loss.
SHORT = ["trees.rounds=50", "trees.learning_rate=0.11"]


def time_flame(extra):
    with tempfile.TemporaryDirectory() as scratch:
        data, run = [f"--data={path}" for path in write_tables(Path(scratch))], Path(scratch, "run")
        settings = [f"--set={setting}" for setting in [*SETTINGS, *extra]]
        command = [FLAME, "simulate", *data, "--target=label", *settings, f"--out={run}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        rounds = pd.read_json(run / "rounds.jsonl", lines=True).query("phase in ['bins', 'trees']")
        features, labels = shape.unseen_rows()
        predicted = load_model(run).predict(pd.DataFrame(features).add_prefix("x"))
    return {"seconds": rounds["seconds"].sum(), "accuracy": (predicted == labels).mean()}


def time_xgboost(python):
    with tempfile.NamedTemporaryFile() as out:
        run_isolated([python, "-m", "benchmarks.peers.xgboost_federated", "--out", out.name])
        return json.loads(Path(out.name).read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--xgboost", metavar="PYTHON", default=sys.executable)
    arguments = parser.parse_args()
    runners = {
        f"FLAME, {' '.join(SHORT)}": lambda seed: time_flame([*SHORT, f"seed={seed}"]),
        "XGBoost, 30 rounds of depth 6": lambda seed: time_xgboost(arguments.xgboost),
        "FLAME, default rounds": lambda seed: time_flame([f"seed={seed}"]),
    }
    # Taking turns spreads any drift in the machine's speed over all of them.
    turns = [[run(seed) for run in runners.values()] for seed in range(arguments.repeats)]
    first = statistics.median(turn[0]["seconds"] for turn in turns)
    for name, results in zip(runners, zip(*turns, strict=True), strict=True):
        seconds = [result["seconds"] for result in results]
        middle, spread = statistics.median(seconds), f"({min(seconds):.1f} to {max(seconds):.1f})"
        accuracy = statistics.mean(result["accuracy"] for result in results)
        print(
            f"{name:50} {middle:5.1f} s {spread}  {middle / first:4.1f} ×  accuracy {accuracy:.3f}"
        )


if __name__ == "__main__":
    main()
