"""What differential privacy costs in accuracy.

    python -m benchmarks.privacy FOLDER [--seeds 3] [--tables alzheimers,diabetes]

FOLDER holds alzheimers_disease_data.csv (Rabie El Kharoua) and diabetes130.csv.gz (Strack et al.).
A private run's own figures carry noise, so each model is scored here on all its test rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.defaults import BRIEF
from flame_server import simulate

TABLES = {
    "alzheimers": ("alzheimers_disease_data.csv", "Diagnosis"),
    "diabetes": ("diabetes130.csv.gz", "readmitted"),
}
ARMS = {
    "ε = 1": {"privacy.epsilon": 1},
    "ε = 3": {"privacy.epsilon": 3},
    "ε = 8": {"privacy.epsilon": 8},
    "trees, ε = 3": {"privacy.epsilon": 3, "network.model": "none"},
    "none": {},
}


def score(path, target, seed, settings):
    """Return each member's macro AUC and macro-F1."""
    with tempfile.TemporaryDirectory() as out:
        run = simulate(data=path, target=target, seed=seed, settings=BRIEF | settings, out=out)
        if not settings.get("privacy.epsilon"):
            models = run.metrics["test"]["models"]
            return {name: (model["roc_auc"], model["macro_f1"]) for name, model in models.items()}
        is_test = pd.read_csv(run.folder / "split.csv")["part"].eq("test").to_numpy()
        test = pd.read_csv(path, keep_default_na=False, low_memory=False)[is_test]
        classes, probabilities = run.model.classes_, run.model.predict_proba(test)
        predicted = run.model.predict(test)
    auc = roc_auc_score(test[target].to_numpy()[:, None] == classes, probabilities)
    return {"fused": (auc, f1_score(test[target], predicted, average="macro"))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", default=",".join(TABLES))
    parser.add_argument("--arms", nargs="+", default=list(ARMS), choices=list(ARMS))
    arguments = parser.parse_args()
    for table in arguments.tables.split(","):
        file, target = TABLES[table]
        for arm in arguments.arms:
            started, seeds = time.perf_counter(), range(arguments.seeds)
            runs = [score(arguments.folder / file, target, seed, ARMS[arm]) for seed in seeds]
            seconds = (time.perf_counter() - started) / len(runs)
            for member in runs[0]:
                auc, f1 = np.mean([run[member] for run in runs], axis=0)
                figures = f"AUC {auc:.3f}  macro-F1 {f1:.3f}  {seconds:.0f} s a run"
                print(f"{table:11} {arm:12} {member:8} {figures}", flush=True)
