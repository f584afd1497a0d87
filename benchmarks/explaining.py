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
        usual, close = (model.explain(table[: arguments.errors], effort) for effort in (1, 32))
        found, truth = (e.values[range(len(e.values)), :, e.predicted] for e in (usual, close))
        errors = np.abs(found - truth).max(axis=1)
        tops = (np.argsort(-np.abs(values))[:, :3] for values in (found, truth))
        shared = np.mean([len({*one} & {*other}) for one, other in zip(*tops, strict=True)])
        print(
            f"  against --effort 32, a patient's largest error: mean {errors.mean():.3f}, worst "
            f"{errors.max():.3f}; largest value: mean {np.abs(truth).max(axis=1).mean():.2f}; "
            f"{shared:.1f} of 3 reasons are the same"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--errors", type=int, default=30, help="patients to measure them on")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        explain(arguments, Path(folder))


if __name__ == "__main__":
    main()
