"""FLAME's defaults against pooled AutoGluon, CatBoost and tuned logistic regression.

    python -m benchmarks.baselines FOLDER [--peers PYTHON] [--alphas 0.5 0.1]

Each table of `benchmarks.report_tables` is cut into thirds. Every model learns from two and
predicts the other, in turn. FLAME's rows are dealt to five sites, and it runs through its commands.
PYTHON is an interpreter that has `autogluon.tabular[lightgbm,catboost,fastai,xgboost]`.
FOLDER keeps the predictions, and those that it has are not made again.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks.measuring import FLAME
from benchmarks.report_tables import REPORTED

# None of these changes the model.
BRIEF = ["sites_alone=false", "importance_rows=0", "report.enabled=false"]


def write_thirds(folder, name):
    frame = REPORTED[name]()
    thirds = StratifiedKFold(3, shuffle=True, random_state=0).split(frame, frame["label"])
    for number, parts in enumerate(thirds):
        (own := folder / name / str(number)).mkdir(parents=True, exist_ok=True)
        for part, rows in zip(("train", "test"), parts, strict=True):
            frame.iloc[rows].to_csv(own / f"{part}.csv", index=False)
        yield own


def predict_by_flame(third, alpha):
    if (path := third / f"FLAME at {alpha}.npy").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        run, out = Path(scratch, "run"), Path(scratch, "predictions.csv")
        settings = [f"--set={setting}" for setting in (*BRIEF, f"partition.alpha={alpha}")]
        study = [f"--data={third / 'train.csv'}", "--target=label", "--id=none", f"--out={run}"]
        for command in (
            ["simulate", *study, f"--seed={third.name}", *settings],
            ["predict", run, third / "test.csv", f"--out={out}"],
        ):
            subprocess.run([FLAME, *command], check=True, stdout=subprocess.DEVNULL)
        np.save(path, pd.read_csv(out).filter(regex=r"^p_\d$").sort_index(axis=1).to_numpy())


def figures(labels, probabilities):
    """AUC is the mean of each class's against the rest."""
    aucs = [roc_auc_score(labels == c, column) for c, column in enumerate(probabilities.T)]
    shares = probabilities / probabilities.sum(axis=1, keepdims=True)
    return {"AUC": np.mean(aucs), "log loss": log_loss(labels, shares)}


def show(thirds):
    scores = pd.DataFrame(
        {"table": third.parent.name, "model": path.stem}
        | figures(pd.read_csv(third / "test.csv")["label"], np.load(path))
        for third in thirds
        for path in third.glob("*.npy")
    )
    for figure in ("AUC", "log loss"):
        table = scores.pivot_table(figure, "table", "model")
        leads = table.sub(table["autogluon"], axis=0)
        table.loc["mean"] = table.mean()
        table.loc["less AutoGluon's"], table.loc["standard error"] = leads.mean(), leads.sem()
        print(f"\n{figure}\n{table.round(4).to_string()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--alphas", nargs="*", type=float, default=[0.5, 0.1])
    parser.add_argument("--tables", nargs="+", choices=REPORTED, default=list(REPORTED))
    given = parser.parse_args()
    thirds = [third for name in given.tables for third in write_thirds(given.folder, name)]
    if given.peers:
        subprocess.run([given.peers, "-m", "benchmarks.peers.pooled", *thirds], check=True)
    for third in thirds:
        for alpha in given.alphas:
            predict_by_flame(third, alpha)
    show(thirds)
