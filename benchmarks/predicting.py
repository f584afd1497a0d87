"""How long `flame predict` takes, start-up included, and how close its explanations are.

    python -m benchmarks.predicting score [--set KEY=VALUE]...
    python -m benchmarks.predicting explain RUN FILE

`score` trains on a synthetic table of 50 columns and three classes, then scores 1,000,000 rows
and one. `explain` explains the first 1,000 rows of a CSV file. Both time the model as it was fused,
and then with equal weights: fusion may drop a member, and the slowest case keeps them all.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from flame_common.model import Model
from flame_common.settings_file import parse_override
from flame_server import load_model, simulate

FLAME = Path(sys.executable).parent / "flame"


def weightings(model, folder):
    equal = dict.fromkeys(model.members, 1 / len(model.members))
    for weights in [model.manifest.weights] + [equal] * (equal != model.manifest.weights):
        print(", ".join(f"{member} {weight:.2f}" for member, weight in weights.items()))
        weighted = Model(model.manifest.model_copy(update={"weights": weights}), model.members)
        weighted.save(folder / "model")
        yield weighted


def time_command(name, folder, file, *flags):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [FLAME, "predict", folder, folder / file, "--out", folder / "out.csv", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"  {name}: {seconds:.1f} s ({cpu:.1f} s of CPU)", flush=True)


def synthetic(rows, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 50)).round(3)
    scores = values[:, :3] + values[:, 3:6] * values[:, 6:9] + rng.normal(size=(rows, 3))
    values[rng.random(values.shape) < 0.02] = np.nan
    return pd.DataFrame(values).add_prefix("x").assign(patient_id=range(rows), y=scores.argmax(1))


def score(arguments, folder):
    settings = {"network.rounds": 2, **dict(map(parse_override, arguments.set))}
    run = simulate(data=synthetic(5000, 0), target="y", settings=settings, out=folder / "run")
    for name, rows in (("many.csv", 1_000_000), ("one.csv", 1)):
        pyarrow.csv.write_csv(pyarrow.table(synthetic(rows, 1)), folder / name)
    for _ in weightings(run.model, folder):
        time_command("1,000,000 rows", folder, "many.csv")
        time_command("one row", folder, "one.csv")


def explain(arguments, folder):
    table = pd.read_csv(arguments.file, nrows=1000)
    table.to_csv(folder / "patients.csv", index=False)
    for model in weightings(load_model(arguments.run), folder):
        time_command(f"{len(table):,} patients explained", folder, "patients.csv", "--explain")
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
    commands = parser.add_subparsers(required=True)
    scoring, explaining = commands.add_parser("score"), commands.add_parser("explain")
    scoring.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    scoring.set_defaults(action=score)
    explaining.add_argument("run", type=Path)
    explaining.add_argument("file", type=Path)
    explaining.add_argument("--errors", type=int, default=30, help="patients to measure them on")
    explaining.set_defaults(action=explain)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.action(arguments, Path(folder))


if __name__ == "__main__":
    main()
