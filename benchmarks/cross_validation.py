"""Is the AUC that a small default study reports the one that its model has on fresh patients?

    PYTHONPATH=tests python -m benchmarks.cross_validation [--studies 100] [--labels random]

Each study is a new synthetic cohort of 200 to 500 patients. Odd studies are three hospitals' files
with ids, so their folds follow the ids; even ones are one table, with stratified folds.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from flame_common.system.terminal import log

_FRESH = 20_000
_BRIEF = {"report.enabled": False, "sites_alone": False, "importance_rows": 0}


def cohort(rng, rows, is_random):
    values = rng.normal(size=(rows, 8))
    values[:, 5:] = values[:, 5:] > 0.3
    slopes = rng.normal(size=8) * rng.uniform(0.3, 0.8) * (rng.random(8) < 0.7)
    logits = values @ slopes + (values[:, 0] > 0.8) + 0.4 * values[:, 1] * values[:, 2]
    logits = (0 if is_random else logits - logits.mean()) + rng.uniform(-1.2, 0)
    table = pd.DataFrame(values.round(2)).add_prefix("x")
    return table.assign(event=(rng.random(rows) < 1 / (1 + np.exp(-logits))).astype(int))


def study(number, is_random):
    from support.local import simulate_locally  # needs tests/ on the path

    rng = np.random.default_rng([number, is_random])
    size = int(rng.integers(200, 500))
    everyone = cohort(rng, size + _FRESH, is_random)
    table, fresh = everyone[:size].assign(patient_id=rng.permutation(size)), everyone[size:]
    with tempfile.TemporaryDirectory() as scratch:
        shares = [table[first::3] for first in range(3)] if number % 2 else [table]
        files = [Path(scratch, f"{n}.csv") for n in range(len(shares))]
        for share, file in zip(shares, files, strict=True):
            share.to_csv(file, index=False)
        settings = {"data": files, "sites": 3, "target": "event", "seed": number, **_BRIEF}
        run = simulate_locally(Path(scratch), settings)
        truth = roc_auc_score(fresh["event"], run.model.predict_proba(fresh)[:, 1])
    fused = run.metrics["test"]["models"]["fused"]
    low, high = fused["intervals"]["roc_auc"]
    return {
        "by_id": bool(number % 2),
        "has_folds": bool(run.metrics["fold_rows"]),
        "reported": fused["roc_auc"],
        "fresh": truth,
        "difference": fused["roc_auc"] - truth,
        "covered": low <= truth <= high,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--labels", choices=["real", "random"], default="real")
    given = parser.parse_args()
    log.setLevel(logging.ERROR)
    found = pd.DataFrame(study(n, given.labels == "random") for n in range(given.studies))
    print(found.astype(float).agg(["mean", "sem"]).round(4))
    print(found.groupby("by_id").mean().round(4))


if __name__ == "__main__":
    main()
