"""Tuning and fitting a classical model on pooled rows. Its process never loads torch."""

import warnings
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from inspect import signature
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier

from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.numerics.metrics import Floats, label_metrics
from flame_common.numerics.scores import confusion, softmax
from flame_server.compare.catalogue import CATALOGUES, HYBRID_TREES
from flame_server.compare.folder import JobResult
from flame_server.compare.influence import INFLUENCED
from flame_server.compare.regressors import predict_outcome
from flame_server.compare.rows import LabelledRows

FOLDS = 5
Mask = NDArray[np.bool_]


def build(name: str, chosen: Mapping[str, object], seed: int, outcome: str = "classes") -> Any:
    model = CATALOGUES[outcome][name]
    module, _, class_name = model.estimator.rpartition(".")
    kind = getattr(import_module(module), class_name)
    is_seeded = module == "xgboost" or "random_state" in signature(kind).parameters
    estimator = kind(**model.fixed, **chosen, **({"random_state": seed} if is_seeded else {}))
    # The FLAME paper's is one-versus-rest, which scikit-learn's no longer is by itself.
    return OneVsRestClassifier(estimator) if name == "logistic-regression" else estimator


def folds_of(labels: NDArray[np.intp], patients: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """Each row's fold. Folds are stratified, and keep a patient's rows together."""
    _, first_rows, patient = np.unique(patients, return_index=True, return_inverse=True)
    strata, folds = labels[first_rows], np.zeros(len(first_rows), np.intp)
    splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    for fold, (_, held) in enumerate(splitter.split(strata, strata)):
        folds[held] = fold
    return folds[patient]


def train_classical(name: str, rows: LabelledRows, schema: Schema, seed: int) -> JobResult:
    """Tune by cross-validation on all but the test rows, then refit on them, as members do."""
    outcome, n_classes, labels = schema.outcome.kind, len(schema.classes), rows.labels
    model = CATALOGUES[outcome][name]
    encode = schema.tree_inputs if model.takes_gaps else schema.network_inputs
    inputs = rows.encoded(schema, encode).astype(np.float64)
    validation, test = rows.parts == Part.VALIDATION, rows.parts == Part.TEST
    known = validation | (rows.parts == Part.TRAIN)

    def predict(chosen: Mapping[str, object], learnt: Mask, asked: Mask) -> Floats:
        estimator = partial(build, name, chosen, seed, outcome)
        if schema.scored:
            known_rows = inputs[learnt], rows.observed(learnt)
            return predict_outcome(estimator, schema.scored, *known_rows, inputs[asked])
        # XGBoost needs classes numbered with no gap, and a rare one may be absent from a fold.
        seen, numbered = np.unique(labels[learnt], return_inverse=True)
        probabilities = np.zeros((asked.sum(), n_classes))
        if len(seen) == 1:
            probabilities[:, seen] = 1
        elif asked.any():
            fitted = estimator().fit(inputs[learnt], numbered)
            probabilities[:, seen] = _probabilities(fitted, inputs[asked])
        return probabilities

    def score(predictions: Floats, held: Mask) -> float:
        if schema.scored:
            return INFLUENCED[outcome](predictions[:, -1], rows.observed(held)).value
        counts = confusion(labels[held], predictions.argmax(axis=1), n_classes)
        return float(label_metrics(counts)["macro_f1"])

    def cross_validate(chosen: Mapping[str, object]) -> float:
        scores = []
        for held in (folds == fold for fold in range(FOLDS)):
            try:
                scores.append(score(predict(chosen, known & ~held, held), held))
            except ValueError:  # such as more neighbours than rows; the last fit gives the reason
                return -np.inf
        return float(np.mean(scores))

    with warnings.catch_warnings(action="ignore"):  # of convergence, and of rare classes
        folds = np.full(len(labels), -1)
        folds[known] = folds_of(labels[known], rows.patients[known], seed)
        grid = (dict(zip(model.grid, v, strict=True)) for v in product(*model.grid.values()))
        best = max(grid, key=cross_validate)
        found = {"test": predict(best, known, test)}
        if name in HYBRID_TREES and not schema.scored:  # a fusion needs out-of-sample predictions
            found["validation"] = predict(best, known & ~validation, validation)
    return JobResult(found, {"tuned": best})


def _probabilities(fitted: Any, inputs: Floats) -> Floats:
    if hasattr(fitted, "predict_proba"):
        # One-versus-rest divides by zero where every class rules a row out.
        return np.asarray(np.nan_to_num(fitted.predict_proba(inputs)), np.float64)
    # An SVM's margins decide and rank, which is all that the figures need.
    margins = fitted.decision_function(inputs)
    return softmax(np.stack([-margins, margins], axis=1) if margins.ndim == 1 else margins)
