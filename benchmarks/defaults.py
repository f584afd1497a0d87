"""FLAME on the tuning tables, with one split, against pooled LightGBM and logistic regression.

    python -m benchmarks.defaults FOLDER [--tables NAME...] [--alphas 0.5 0.1] [--seeds 0 1 2 3 4]
    python -m benchmarks.defaults FOLDER --flamby
    python -m benchmarks.defaults RDATASETS --from-r

FOLDER holds the tables of `benchmarks.public_tables`, and RDATASETS those of
`benchmarks.r_tables`. The baselines use none of FLAME's code.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.public_tables import TABLES, heart_hospitals
from benchmarks.r_tables import FROM_R
from flame_server import simulate

# None of these changes the model.
BRIEF = {"split.test": 0.2, "sites_alone": False, "importance_rows": 0, "report.enabled": False}


def lightgbm(features, labels, training, test):
    """The FLAME paper's settings. A class that the rows lack gets no probability."""
    seen, probabilities = np.unique(labels[training]), np.zeros((test.sum(), labels.max() + 1))
    if len(seen) < 2:
        probabilities[:, seen] = 1
        return probabilities
    trees = LGBMClassifier(
        n_estimators=300, learning_rate=0.05, num_leaves=63, n_jobs=1, verbose=-1
    )
    trees.fit(features[training], labels[training])
    probabilities[:, seen] = trees.predict_proba(features[test])
    return probabilities


def logistic_regression(features, labels, training, test):
    inputs = pd.get_dummies(features, dtype=np.float32)
    inputs = inputs.loc[:, (inputs[training].fillna(0) != 0).sum() >= 5]
    steps = SimpleImputer(strategy="median"), StandardScaler(), LogisticRegression(max_iter=500)
    return make_pipeline(*steps).fit(inputs[training], labels[training]).predict_proba(inputs[test])


def figures(labels, probabilities):
    aucs = [roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)]
    return f1_score(labels, probabilities.argmax(axis=1), average="macro"), np.mean(aucs)


def compare(table, alpha, seed, settings, pooled):
    """Macro-F1 and AUC of each model. `pooled` keeps the baselines, which α does not change."""
    roles = {"target": table.target, "id": table.id, "ignore": table.ignore}
    with tempfile.TemporaryDirectory() as out:
        settings = {"partition.alpha": alpha, **settings}
        run = simulate(data=table.frame, **roles, seed=seed, settings=settings, out=out)
        split = pd.read_csv(run.folder / "split.csv")
    features, labels = table.for_scikit_learn()
    test, fused = split["part"].eq("test").to_numpy(), run.metrics["test"]["models"]["fused"]
    if test.tobytes() not in pooled:
        pooled[test.tobytes()] = {
            "pooled LightGBM": figures(labels[test], lightgbm(features, labels, ~test, test)),
            "pooled logistic": figures(
                labels[test], logistic_regression(features, labels, ~test, test)
            ),
        }
    alone = [
        figures(labels[test], lightgbm(features, labels, own & ~test, test))
        for own in (split["site"].eq(site).to_numpy() for site in split["site"].unique())
    ]
    return {
        "FLAME": (fused["macro_f1"], fused["roc_auc"]),
        **pooled[test.tobytes()],
        "one site's LightGBM": np.mean(alone, axis=0),
    }


def across_tables(folder, names, alphas, seeds, settings):
    rows = []
    for name in names:
        table, pooled = (TABLES | FROM_R)[name](folder), {}
        for alpha in alphas:
            for seed in seeds:
                for model, scores in compare(table, alpha, seed, settings, pooled).items():
                    rows.append((alpha, name, model, *scores))
                    print(seed, *rows[-1], flush=True)
    results = pd.DataFrame(rows, columns=["α", "table", "model", "macro-F1", "AUC"])
    for alpha, own in results.groupby("α", sort=False):
        means = own.pivot_table(["macro-F1", "AUC"], "table", "model", sort=False)
        means.loc["mean"] = means.mean()
        print(f"\nα = {alpha}\n{means.round(3).to_string()}")


def flamby(folder, seeds, settings):
    """FLamby's Fed-Heart-Disease protocol: its rows, its split, and accuracy over all test rows."""
    hospitals = []
    for frame in map(pd.DataFrame.dropna, heart_hospitals(folder)):
        strata = frame["num"] if frame["num"].value_counts().min() > 2 else None
        training, test = train_test_split(frame, train_size=0.66, random_state=43, stratify=strata)
        hospitals.append(pd.concat([training.assign(part="train"), test.assign(part="test")]))
    accuracies = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as out:
            chosen = {"split.column": "part", **settings}
            run = simulate(data=hospitals, target="num", seed=seed, settings=chosen, out=out)
        test = run.metrics["test"]
        accuracies.append(test["models"]["fused"]["accuracy"])
        print(seed, test["rows"], {n: round(m["accuracy"], 3) for n, m in test["models"].items()})
    print(f"Mean accuracy {np.mean(accuracies):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES | FROM_R, default=list(TABLES))
    parser.add_argument("--from-r", action="store_const", dest="tables", const=list(FROM_R))
    parser.add_argument("--alphas", nargs="+", type=float, default=[0.5, 0.1])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--flamby", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    overrides = BRIEF | dict(item.split("=", 1) for item in given.set)
    if given.flamby:
        flamby(given.folder, given.seeds, overrides)
    else:
        across_tables(given.folder, given.tables, given.alphas, given.seeds, overrides)
