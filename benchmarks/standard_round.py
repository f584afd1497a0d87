"""The standard round in FLAME and in its peers, side by side.

    python -m benchmarks.standard_round [--rounds 20] [--repeats 5] [--nvflare PYTHON]

FLAME runs through its own command with its defaults on. Ray and NVFlare run in a network
namespace that has only loopback. PYTHON is an interpreter that has nvflare and torch.

A repeat takes most of a minute. Keep the machine idle: Ray's workers run at a low priority, so any
other load slows Flower far more than FLAME. FLAME's products are NumPy's, whose kernel is printed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_info

from benchmarks import standard_shape, workload
from benchmarks.isolation import run_isolated
from benchmarks.measuring import FLAME

WARM_UP_ROUNDS = 3
NVFLARE = {"NVFlare": ["--default-polling"], "NVFlare, polling faster": []}
SETTINGS = {
    "split.column": "part",
    "trees.mode": "none",
    "linear.enabled": False,
    "fusion.refit": False,
    "network.model": "dnn5",
    "network.strategy": "fedavg",
    "network.patience": 0,
    "network.dropout": workload.DROPOUT,
    "network.local_epochs": workload.LOCAL_EPOCHS,
    "network.batch_size": workload.BATCH_SIZE,
    "network.learning_rate": workload.LEARNING_RATE,
    "network.momentum": workload.MOMENTUM,
    "network.weight_decay": workload.WEIGHT_DECAY,
    "network.clip_norm": workload.MAX_GRADIENT_NORM,
}


def write_tables(folder, n_sites=standard_shape.N_SITES):
    paths = [folder / f"site-{site}.parquet" for site in range(n_sites)]
    parts = ["train"] * standard_shape.N_TRAIN_ROWS + [
        "validation"
    ] * standard_shape.N_VALIDATION_ROWS
    for site, path in enumerate(paths):
        features, labels = standard_shape.site_rows(site)
        pd.DataFrame(features).add_prefix("x").assign(label=labels, part=parts).to_parquet(path)
    return paths


def study_flags(rounds, extra=()):
    settings = [f"{key}={value}" for key, value in {**SETTINGS, "network.rounds": rounds}.items()]
    return ["--target=label", *(f"--set={setting}" for setting in [*settings, *extra])]


def round_seconds(run, n_sites=standard_shape.N_SITES):
    lines = map(json.loads, (run / "rounds.jsonl").read_text().splitlines())
    rounds = [line for line in lines if line["phase"] == "network"]
    assert all(line["sites"] == n_sites for line in rounds), "a site missed a round"
    return [line["seconds"] for line in rounds]


def time_flame(rounds, extra=()):
    with tempfile.TemporaryDirectory() as scratch:
        data = [f"--data={path}" for path in write_tables(Path(scratch))]
        run = Path(scratch, "run")
        command = [FLAME, "simulate", *data, *study_flags(rounds, extra), f"--out={run}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return round_seconds(run)


def time_peer(module, rounds, python=sys.executable, *flags):
    with tempfile.NamedTemporaryFile() as out:
        arguments = ["--rounds", str(rounds), "--out", out.name, *flags]
        run_isolated([python, "-m", f"benchmarks.peers.{module}", *arguments])
        return json.loads(Path(out.name).read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--nvflare", metavar="PYTHON")
    arguments = parser.parse_args()
    rounds = arguments.rounds + WARM_UP_ROUNDS
    runners = {
        "FLAME": lambda: time_flame(rounds),
        "FLAME without masks": lambda: time_flame(rounds, ["privacy.secure_aggregation=false"]),
        "Flower Simulation Engine": lambda: time_peer("flower_engine", rounds),
        "Matrix products alone": lambda: time_peer("matrix_products", rounds),
    }
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    print("OpenBLAS kernel:", ", ".join(sorted(kernels)) or "none", flush=True)
    # Taking turns, in a changing order, spreads any drift in the machine's speed over all of them.
    medians = {name: [] for name in runners}
    for repeat in range(arguments.repeats):
        for name in list(runners)[:: -1 if repeat % 2 else 1]:
            medians[name].append(statistics.median(runners[name]()[WARM_UP_ROUNDS:]))
            print(f"Repeat {repeat + 1}: {name} {medians[name][-1]:.3f} s", file=sys.stderr)
    # NVFlare mostly waits, so it is steady enough to run once.
    for name, flags in NVFLARE.items() if arguments.nvflare else ():
        seconds = time_peer("nvflare_simulator", 6 + WARM_UP_ROUNDS, arguments.nvflare, *flags)
        medians[name] = [statistics.median(seconds[WARM_UP_ROUNDS:])]
    ours = statistics.median(medians["FLAME"])
    for name, seconds in medians.items():
        middle = statistics.median(seconds)
        spread = f"({min(seconds):.3f} to {max(seconds):.3f})"
        print(f"{name:28} {middle:.3f} s a round {spread}  {middle / ours:5.2f} × FLAME")


if __name__ == "__main__":
    main()
