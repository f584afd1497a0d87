"""What differential privacy costs in accuracy, beside interpret's DP-EBM on pooled rows.

    python -m benchmarks.privacy DATA RDATASETS [--seeds 3] [--tables alzheimers,survival/nwtco]

DATA holds the files of `public_tables`, and RDATASETS those of `r_tables`. No constant of the
private members was chosen on the latter. A private run's own figures carry noise, so each model is
scored here on all its test rows. DP-EBM (`pip install interpret-core`) learns from the same rows,
and is given each column's range and levels free; FLAME has to find them within its ε.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, SplineTransformer

from benchmarks.defaults import BRIEF
from benchmarks.public_tables import TABLES
from benchmarks.r_tables import LARGE
from flame_server import simulate

EPSILONS, DELTA = (1, 3), 1e-6
ARMS = {
    "own": {},
    "shared": {"privacy.noise": "shared"},
    "linear": {"linear.enabled": True},
    "network": {"network.model": "dnn5"},
    "trees": {"trees.mode": "federated"},
}


def flame(table, path, seed, settings):
    """The test rows, and the model's probabilities of the sorted classes for every row."""
    roles = {"id": table.id, "ignore": table.ignore, "privacy.seeded_noise": True}
    text = table.for_scikit_learn()[0].select_dtypes("category")
    # Under ε a band such as "<=20" or a code such as 250 would pass for a measurement.
    roles["categorical"] = [name for name in text if text[name].str.fullmatch(r"[<>].*|\d+").any()]
    with tempfile.TemporaryDirectory() as out:
        given = BRIEF | roles | settings
        run = simulate(data=path, target=table.target, seed=seed, settings=given, out=out)
        is_test = pd.read_csv(run.folder / "split.csv")["part"].eq("test").to_numpy()
        return is_test, run.model.with_sorted_classes().predict_proba(table.frame)


def filled(table, is_test):
    """The numbers with medians for missing values, the text, and the labels."""
    features, labels = table.for_scikit_learn()
    numbers = features.select_dtypes("number")
    text = features.drop(columns=numbers.columns).astype(object).fillna("missing").astype(str)
    return numbers.fillna(numbers[~is_test].median()), text, labels


def dp_ebm(table, is_test, seed, epsilon):
    """None for more than two classes, which it does not take."""
    from interpret.privacy import DPExplainableBoostingClassifier

    numbers, text, labels = filled(table, is_test)
    if labels.max() > 1:
        return None
    features = pd.concat([numbers, text], axis=1)
    kinds = ["continuous"] * numbers.shape[1] + ["nominal"] * text.shape[1]
    model = DPExplainableBoostingClassifier(
        feature_types=kinds, epsilon=epsilon, delta=DELTA, random_state=seed, n_jobs=1
    )
    with warnings.catch_warnings(action="ignore"):  # on the ranges and the seed
        return model.fit(features[~is_test], labels[~is_test]).predict_proba(features)


def without_privacy(table, is_test, seed, epsilon):
    """Logistic regression on splines of the ranks: what an additive model can reach."""
    numbers, text, labels = filled(table, is_test)
    features = pd.concat([numbers, text], axis=1)
    splines = make_pipeline(QuantileTransformer(n_quantiles=100), SplineTransformer(n_knots=4))
    inputs = make_column_transformer(
        (splines, list(numbers)), (OneHotEncoder(handle_unknown="ignore"), list(text))
    )
    model = make_pipeline(inputs, LogisticRegression(max_iter=1000))
    return model.fit(features[~is_test], labels[~is_test]).predict_proba(features)


POOLED = {"DP-EBM": dp_ebm, "no-privacy": without_privacy}


def figures(table, is_test, probabilities):
    """The mean AUC on test rows, and the rarest class's mean risk over its rate in all rows."""
    truth = np.eye(probabilities.shape[1])[table.for_scikit_learn()[1]]
    rarest = truth.sum(axis=0).argmin()
    auc = roc_auc_score(truth[is_test], probabilities[is_test])
    return {"auc": auc, "risk / rate": probabilities[:, rarest].mean() / truth[:, rarest].mean()}


def measure(table, seeds, arms):
    with tempfile.TemporaryDirectory() as scratch:
        table.frame.to_csv(path := Path(scratch, "table.csv"), index=False)
        for epsilon in EPSILONS:
            for seed in range(seeds):
                found = {}
                for arm in (arm for arm in arms if arm in ARMS):
                    settings = {"privacy.epsilon": epsilon, "privacy.delta": DELTA} | ARMS[arm]
                    is_test, found[arm] = flame(table, path, seed, settings)
                for arm in (arm for arm in arms if arm in POOLED):
                    found[arm] = POOLED[arm](table, is_test, seed, epsilon)
                for arm, risks in found.items():
                    if risks is not None:
                        yield {"ε": epsilon, "arm": arm, **figures(table, is_test, risks)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rdatasets", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", default=",".join(LARGE))
    parser.add_argument("--arms", nargs="+", default=["own", "shared", *POOLED])
    given, rows = parser.parse_args(), []
    for name in given.tables.split(","):
        table = LARGE[name](given.rdatasets) if name in LARGE else TABLES[name](given.data)
        rows += [{"table": name, **row} for row in measure(table, given.seeds, given.arms)]
    for figure in ("auc", "risk / rate"):
        means = pd.DataFrame(rows).pivot_table(figure, "table", ["ε", "arm"])
        means.loc["mean of the complete rows"] = means.dropna().mean()
        print(f"\n{figure}\n{means.round(3).to_string()}")


if __name__ == "__main__":
    main()
