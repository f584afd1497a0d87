"""Small synthetic tables."""

import numpy as np
import pandas as pd

STAGES = ["CN", "MCI", "AD"]
QUICK = {
    "target": "stage",
    "split.test": 0.2,
    "network.rounds": 3,
    "network.local_epochs": 1,
    "trees.rounds": 15,
    "linear.enabled": False,
    "sites_alone": False,
    "report.enabled": False,
    "importance_rows": 0,
}


def patients(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    stage = rng.choice(3, rows, p=[0.45, 0.35, 0.2])
    return pd.DataFrame(
        {
            "patient_id": np.arange(rows) + 10_000 * (seed + 1),
            "age": rng.integers(55, 95, rows),
            "score": np.round(rng.normal(28 - 4 * stage, 2), 1),
            "volume": np.where(
                rng.random(rows) < 0.1, np.nan, rng.normal(1.5e6, 1e5, rows).round(1)
            ),
            "sex": rng.choice(["F", "M"], rows),
            "smoker": rng.choice(["never", "former", "current"], rows, p=[0.5, 0.3, 0.2]),
            "stage": np.array(STAGES)[stage],
        }
    )


def save(folder, *tables):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"hospital-{n}.csv" for n in range(1, len(tables) + 1)]
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, index=False)
    return paths
