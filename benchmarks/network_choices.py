"""The network's options on the small public tables, judged on validation rows only.

    python -m benchmarks.network_choices FOLDER [ARM...]

An arm is settings joined by commas, such as network.strategy=fedprox,network.norm=batch.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.public_tables import TABLES
from flame_server import simulate

SEEDS = (100, 101)  # none of those that the reported figures use
ARMS = [
    "network.strategy=fedavg",
    "network.strategy=fedprox",
    "network.strategy=fednova",
    "network.strategy=scaffold",
    "network.norm=batch",
    "network.patience=10",
    "network.patience=40",
    "network.model=tabm",
    "network.model=lstm",
]
NETWORK_ALONE = {
    "split.test": 0.2,
    "trees.mode": "none",
    "linear.enabled": False,
    "fusion.refit": False,
    "sites_alone": False,
    "importance_rows": 0,
    "report.enabled": False,
}


def best_validation_f1(table, seed, settings):
    roles = {"target": table.target, "id": table.id, "ignore": table.ignore}
    with tempfile.TemporaryDirectory() as out:
        run = simulate(data=table.frame, **roles, seed=seed, settings=settings, out=out)
        rounds = pd.read_json(run.folder / "rounds.jsonl", lines=True).query("phase == 'network'")
    best = max(line["macro_f1"] for line in rounds["validation"][1:])
    return best, len(rounds), rounds["seconds"].sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("arms", nargs="*", default=ARMS)
    given = parser.parse_args()
    tables = {name: read(given.folder) for name, read in TABLES.items() if name != "diabetes130"}
    print(f"{'':28}", *(f"{name:>10}" for name in [*tables, "mean", "rounds", "seconds"]))
    for arm in given.arms:
        settings = NETWORK_ALONE | dict(item.split("=", 1) for item in arm.split(","))
        results = [[best_validation_f1(t, s, settings) for s in SEEDS] for t in tables.values()]
        scores, rounds, seconds = np.mean(results, axis=1).T
        print(
            f"{arm:28}",
            *(f"{v:10.3f}" for v in [*scores, scores.mean(), rounds.mean(), seconds.mean()]),
            flush=True,
        )
