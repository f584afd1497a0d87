"""Networks alone on alzheimers_disease_data.csv (Rabie El Kharoua), over five Dirichlet sites.

    python -m benchmarks.kelm FILE [MODEL...] [--seeds N] [--study FILE] [--set KEY=VALUE]...

With no MODEL it runs the KELM-LSTM-Transformer and its six ablations. One split's luck is about
0.01, so each is shown beside pooled LightGBM on the same rows. The MODEL `ceiling` is pooled
LightGBM under five-fold cross-validation, without and with PatientID.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from flame_common.study.network_catalogue import KELM_VARIANTS
from flame_server import simulate

ALONE = {"trees.mode": "none", "linear.enabled": False, "sites_alone": False}
FIGURES = ("accuracy", "roc_auc", "macro_f1")


def run(table, study, seed, settings):
    """The test figures, the rounds, the seconds by the clock and of CPU, and LightGBM's figures."""
    settings = {"split.test": 0.2, **settings}
    started, cpu = time.perf_counter(), sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as out:
        metrics = simulate(
            study, data=table, target="Diagnosis", seed=seed, settings=settings, out=out
        ).metrics
        parts = pd.read_csv(Path(out, "split.csv")).sort_values("row")["part"].to_numpy()
    figures = [metrics["test"]["models"]["fused"][name] for name in FIGURES]
    seconds = time.perf_counter() - started, sum(os.times()[:4]) - cpu
    return [*figures, metrics["network"]["rounds"], *seconds, *pooled_trees(table, parts == "test")]


def pooled_trees(path, is_test):
    from lightgbm import LGBMClassifier
    from sklearn.metrics import get_scorer

    rows = pd.read_csv(path).drop(columns=["DoctorInCharge", "PatientID"])
    labels = rows.pop("Diagnosis")
    trees = LGBMClassifier(n_jobs=1, verbose=-1).fit(rows[~is_test], labels[~is_test])
    return [get_scorer(name)(trees, rows[is_test], labels[is_test]) for name in FIGURES[:2]]


def ceiling(path):
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import StratifiedKFold, cross_validate

    table = pd.read_csv(path).drop(columns="DoctorInCharge")
    labels, folds = table.pop("Diagnosis"), StratifiedKFold(shuffle=True, random_state=0)
    for name, rows in {"without": table.drop(columns="PatientID"), "with": table}.items():
        trees = LGBMClassifier(n_jobs=1, verbose=-1)
        scores = cross_validate(trees, rows, labels, cv=folds, scoring=FIGURES[:2])
        figures = (f"{figure} {scores[f'test_{figure}'].mean():.4f}" for figure in FIGURES[:2])
        print(f"LightGBM {name} PatientID", *figures, sep="  ")


def show(name, row):
    scores = "  ".join(f"{label} {value:.4f}" for label, value in zip(FIGURES, row, strict=False))
    cost = f"{row[3]:.0f} rounds  {row[4]:.0f} s  {row[5]:.0f} CPU s"
    print(f"{name:30} {scores}  {cost}  LightGBM {row[6]:.4f} {row[7]:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("models", nargs="*", default=KELM_VARIANTS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--study", type=Path)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    chosen = dict(item.split("=", 1) for item in arguments.set)
    for model in arguments.models:
        if model == "ceiling":
            ceiling(arguments.table)
            continue
        settings, rows = {**ALONE, "network.model": model, **chosen}, []
        for seed in range(arguments.seeds):
            rows.append(run(arguments.table, arguments.study, seed, settings))
            show(f"{model}, seed {seed}", rows[-1])
        if len(rows) > 1:
            show(f"{model}, mean", np.mean(rows, axis=0))
