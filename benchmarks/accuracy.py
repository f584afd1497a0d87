"""Federated against pooled macro-F1 on public tables, on the same test rows.

    python -m benchmarks.accuracy FOLDER fusion|strategies [--set KEY=VALUE]...

FOLDER holds alzheimers_disease_data.csv (Rabie El Kharoua) and CTG.xls (Ayres-de-Campos et al.).
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from flame_server import simulate

CONFIGS = Path(__file__).parent.parent / "configs"
STRATEGIES = ("fedavg", "fedprox", "fednova", "scaffold")


def studies(folder):
    return {
        "alzheimers": {"data": folder / "alzheimers_disease_data.csv", "target": "Diagnosis"},
        "ctg": {"study": CONFIGS / "ctg.yaml", "data": folder / "CTG.xls"},
    }


def run(study, seed, settings):
    """Return the run's test figures, and which rows were its test rows."""
    with tempfile.TemporaryDirectory() as out:
        result = simulate(**study, seed=seed, settings=settings, out=out)
        is_test = pd.read_csv(result.folder / "split.csv")["part"].eq("test").to_numpy()
    return result.metrics["test"]["models"], is_test


def pooled_lightgbm(path, is_test):
    """The paper's LightGBM on every row that is no test row, with none of FLAME's code."""
    from lightgbm import LGBMClassifier
    from sklearn.metrics import f1_score

    table = pd.read_csv(path).drop(columns=["PatientID", "DoctorInCharge"])
    labels = table.pop("Diagnosis")
    trees = LGBMClassifier(n_estimators=300, learning_rate=0.05, num_leaves=63, verbose=-1)
    trees.fit(table[~is_test], labels[~is_test])
    return f1_score(labels[is_test], trees.predict(table[is_test]), average="macro")


def show(name, scores):
    print(f"{name:24} {np.mean(scores):.4f}  ({', '.join(f'{s:.3f}' for s in scores)})", flush=True)


def fusion(folder, settings):
    study = studies(folder)["alzheimers"]
    runs = [run(study, seed, {"trees.mode": "central", **settings}) for seed in range(5)]
    for member in runs[0][0]:
        show(member, [models[member]["macro_f1"] for models, _ in runs])
    show("pooled LightGBM", [pooled_lightgbm(study["data"], is_test) for _, is_test in runs])


def strategies(folder, settings):
    arms = {"pooled": {"sites": 1}, **{name: {"network.strategy": name} for name in STRATEGIES}}
    for table, study in studies(folder).items():
        for arm, chosen in arms.items():
            chosen = {"trees.mode": "none", **chosen, **settings}
            networks = [run(study, seed, chosen)[0]["network"] for seed in range(3)]
            show(f"{table} {arm}", [network["macro_f1"] for network in networks])
            if not all(np.any(network["confusion"], axis=0).all() for network in networks):
                print("  a class was never predicted")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("comparison", choices=["fusion", "strategies"])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    compare = fusion if arguments.comparison == "fusion" else strategies
    compare(arguments.folder, dict(item.split("=", 1) for item in arguments.set))
