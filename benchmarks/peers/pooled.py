"""Pooled AutoGluon, CatBoost and tuned logistic regression, on one core. None is FLAME's code.

    python -m benchmarks.peers.pooled FOLDER...

Each folder has train.csv and test.csv with a `label`. Each model's probabilities go beside them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor
from catboost import CatBoostClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def autogluon(features, labels, test):
    """Its default models of seven families, each bagged over five folds, for up to a minute."""
    with tempfile.TemporaryDirectory() as scratch:
        predictor = TabularPredictor(
            "label",
            problem_type="binary" if labels.nunique() == 2 else "multiclass",
            eval_metric="log_loss",
            path=scratch,
            verbosity=0,
            learner_kwargs={"label_count_threshold": 1},
        )
        predictor.fit(
            features.assign(label=labels),
            time_limit=60,
            num_bag_folds=5,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        return predictor.predict_proba(test).sort_index(axis=1).to_numpy()


def catboost(features, labels, test):
    text = list(features.select_dtypes(exclude="number").columns)
    features, test = (frame.fillna(dict.fromkeys(text, "")) for frame in (features, test))
    model = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
    return model.fit(features, labels, cat_features=text).predict_proba(test)


def logistic(features, labels, test):
    """The L2 penalty is chosen by five-fold log loss."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", min_frequency=5, sparse_output=False)
    inputs = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=levels
    )
    search = LogisticRegressionCV(Cs=np.logspace(-3, 2, 11), scoring="neg_log_loss", max_iter=500)
    return make_pipeline(inputs, search).fit(features, labels).predict_proba(test)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
        labels, test = train.pop("label"), test.drop(columns="label")
        for model in (autogluon, catboost, logistic):
            if not (path := folder / f"{model.__name__}.npy").exists():
                np.save(path, model(train, labels, test))
