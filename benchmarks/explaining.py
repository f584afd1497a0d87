"""How long `flame predict --explain` takes, start-up included, and how close its values are.

    python -m benchmarks.explaining RUN FILE

It explains the first 1,000 rows of a CSV file with the model as it was fused, and then with equal
weights: fusion may drop a member, and the slowest case keeps them all.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import FLAME, measure
from flame_common.model import Model
from flame_server import load_model


def weightings(model, folder):
    equal = dict.fromkeys(model.members, 1 / len(model.members))
    for weights in [model.manifest.weights] + [equal] * (equal != model.manifest.weights):
        print(", ".join(f"{member} {weight:.2f}" for member, weight in weights.items()))
        weighted = Model(model.manifest.model_copy(update={"weights": weights}), model.members)
        weighted.save(folder / "model")
        yield weighted


def explain(arguments, folder):
    table = pd.read_csv(arguments.file, nrows=1000)
    table.to_csv(folder / "patients.csv", index=False)
    for model in weightings(load_model(arguments.run), folder):
        flags = [f"--out={folder}/out.csv", "--explain"]
        cost = measure([FLAME, "predict", folder, folder / "patients.csv", *flags])
        print(f"  {len(table):,} patients explained: {cost}", flush=True)
        if not arguments.errors:
            continue
        # From the whole table, since a slow network has a student only when patients are many.
        usual, close = (
            model.explain(table),
            model.explain(table[: arguments.errors], arguments.effort),
        )
        rows = range(len(close.values))
        found, truth = (e.values[rows, :, close.predicted] for e in (usual, close))
        errors = np.abs(found - truth).max(axis=1)
        tops = (np.argsort(-np.abs(values))[:, :3] for values in (found, truth))
        shared = np.mean([len({*one} & {*other}) for one, other in zip(*tops, strict=True)])
        print(
            f"  against --effort {arguments.effort:g}, a patient's largest error: "
            f"mean {errors.mean():.3f}, worst {errors.max():.3f}; "
            f"largest value: mean {np.abs(truth).max(axis=1).mean():.2f}; "
            f"{shared:.1f} of 3 reasons are the same"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--errors", type=int, default=30, help="patients to measure them on")
    parser.add_argument("--effort", type=float, default=32, help="of the values taken as true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        explain(arguments, Path(folder))


if __name__ == "__main__":
    main()
