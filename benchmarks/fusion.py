"""What each of fusion's constants is worth: the product's fusion, with one removed at a time.

    PYTHONPATH=tests python -m benchmarks.fusion FOLDER CACHE [--seeds 0 1 2 3 4] [--draws 2]

FOLDER holds the tables of `benchmarks.public_tables`. The members train once, into CACHE. Fusion is
then replayed on their predictions, under the noise that the sites' gates would add. Figures are
means over tables, and each change has its standard error over tables.
"""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.fusion_members import READERS, train
from flame_common.fitting import FitState
from flame_common.fitting.fusion import fuse
from flame_common.fitting.fusion.answers import answer_fusion
from flame_common.members.base import MemberState, Task
from flame_common.model import Model
from flame_common.numerics.scores import log_of
from flame_common.protocol.requests import Setup
from flame_common.study import Study
from flame_common.study.file import update

MEMBERS = ("network", "trees", "linear")
# Capitals name a constant of `fusion.constants`, and other words a setting under `fusion`.
VARIANTS = {
    "no calibration": {"calibrate": False},
    "no prior on calibration": {"TIGHT_PRIOR": (10.0, 10.0), "LOOSE_PRIOR": (10.0, 10.0)},
    "the loose prior for all": {"TIGHT_PRIOR": (0.3, 0.2)},
    "the tight prior for all": {"LOOSE_PRIOR": (0.15, 0.03)},
    "no shrinkage to equal weights": {"SHRINKAGE": 0},
    "no optimism of the best round": {"BEST_ROUND_OPTIMISM": 0},
    "no least slope": {"LEAST_SLOPE": 0},
    "weights by macro-F1": {"guard": False},
    "no spread of decision weights": {"DECISION_SPREAD": 0},
    "no power of rarity": {"RARITY_POWER": 0},
    "the likeliest class": {"objective": "accuracy"},
    "no noise": {"noise": 0},
}
PACKAGE = "flame_common.fitting.fusion.constants"


def replay(saved, draw, noise=1, **settings):
    """The fused model's AUC, log loss and macro-F1 on the test rows."""
    study = Study.model_validate_json(str(saved["study"]))
    study = update(study, fusion=update(study.fusion, **settings))
    setup = Setup.model_validate_json(str(saved["setup"]))
    setup = update(setup, inputs=update(setup.inputs, features=setup.inputs.features[:1]))
    rng = np.random.default_rng([study.seed, draw])

    def calibrated(model, part):
        return {name: model.calibrated(name, saved[f"{part}_{name}"]) for name in MEMBERS}

    def ask(request):
        members = calibrated(Model.carried_by(request), "validation")
        answer = answer_fusion(request, members, saved["validation_labels"])
        return {
            name: rng.normal(np.reshape(answer[name], summand.shape), noise * setup.noise(summand))
            for name, summand in request.summands(setup.inputs).items()
        }

    task = Task(ask, setup, study, json.loads(str(saved["rows"])))
    unfused = FitState(members={name: MemberState(file=b" ") for name in MEMBERS}).model(task)
    model, _ = fuse(task, unfused)
    fused, labels = model.fuse(calibrated(model, "test")), saved["test_labels"]
    return {
        "auc": np.mean([roc_auc_score(labels == c, fused[:, c]) for c in np.unique(labels)]),
        "log_loss": -log_of(fused[np.arange(len(labels)), labels]).mean(),
        "macro_f1": f1_score(labels, model.decide(fused), average="macro"),
    }


def by_table(runs, changes, draws):
    settings = {key: value for key, value in changes.items() if key.islower()}
    with ExitStack() as stack:
        for name in changes.keys() - settings.keys():
            stack.enter_context(patch(f"{PACKAGE}.{name}", changes[name]))
        figures = [
            {"table": table, **replay(saved, draw, **settings)}
            for table, saved in runs
            for draw in range(draws)
        ]
    return pd.DataFrame(figures).groupby("table").mean()


def cached_runs(folder, cache, seeds):
    cache.mkdir(exist_ok=True)
    for seed in seeds:
        for table, read in READERS.items():
            path = cache / f"{table}-{seed}.npz"
            if not path.exists():
                np.savez(path, **train(read(folder), seed))
            yield table, dict(np.load(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--draws", type=int, default=2)
    arguments = parser.parse_args()
    runs = list(cached_runs(arguments.folder, arguments.cache, arguments.seeds))
    shipped = by_table(runs, {}, arguments.draws)
    print("| | AUC | Log loss | Macro-F1 |\n|---|---|---|---|")
    print("| as shipped |", *(f"{mean:.4f} |" for mean in shipped.mean()))
    for name, changes in VARIANTS.items():
        gain = by_table(runs, changes, arguments.draws) - shipped
        cells = (f"{gain[column].mean():+.4f} ± {gain[column].sem():.4f} |" for column in gain)
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    main()
