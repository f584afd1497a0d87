"""LightGBM on the coordinator's rows, in a process of its own, since it must not meet torch.

Run as a module, this file is that process: arrays on standard input, a model on standard output.
"""

import json
import os
import subprocess
import sys
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from flame_common.errors import FlameError
from flame_common.study import TreeSettings
from flame_common.trees.forest import GAP_GOES_LEFT, GAP_IS_NAN


def train_trees(
    inputs: NDArray[np.float32],
    labels: NDArray[np.intp],
    fills: list[float],
    n_classes: int,
    settings: TreeSettings,
    seed: int,
) -> bytes:
    """Return a LightGBM model file. Its features are numbered, so any column name works."""
    assert settings.learning_rate and settings.feature_fraction
    parameters = {
        "objective": "binary" if n_classes == 2 else "multiclass",
        "num_class": 1 if n_classes == 2 else n_classes,
        "num_iterations": settings.rounds,
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "feature_fraction": settings.feature_fraction,
        # LightGBM's default of 20 could not split a table of under 40 rows at all.
        "min_data_in_leaf": min(20, max(1, len(labels) // 10)),
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    worker = subprocess.run(
        [sys.executable, "-P", "-m", __name__, json.dumps(parameters)],
        input=safetensors.numpy.save({"inputs": inputs, "labels": labels}),
        # OpenMP threads that spin while they wait are many times slower on a busy machine.
        env={"OMP_WAIT_POLICY": "passive", **os.environ},
        capture_output=True,
        check=False,
    )
    if worker.returncode and b"libomp.dylib" in worker.stderr:
        raise FlameError("LightGBM needs OpenMP on macOS. Run `brew install libomp`.")
    if worker.returncode:
        last_words = worker.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FlameError(f"LightGBM failed: {last_words or 'it was killed, perhaps for memory'}.")
    return _route_unseen_gaps(worker.stdout.decode(), fills).encode()


def _route_unseen_gaps(model: str, fills: list[float]) -> str:
    """Send a gap the median's way at splits that met none. LightGBM would read it as zero."""
    lines, tree = [], {}
    for line in model.splitlines():
        key, _, values = line.partition("=")
        tree[key] = values.split()
        if key == "decision_type":
            splits = zip(tree["split_feature"], tree["threshold"], map(int, tree[key]), strict=True)
            decisions = (
                decision
                if decision & GAP_IS_NAN
                else GAP_IS_NAN | GAP_GOES_LEFT * (fills[int(feature)] <= float(threshold))
                for feature, threshold, decision in splits
            )
            line = f"{key}={' '.join(map(str, decisions))}"
        if key != "tree_sizes":  # byte offsets: optional, and no longer right
            lines.append(line)
    return "\n".join(lines) + "\n"


def _work(parameters: dict[str, Any]) -> None:
    # LightGBM imports these if it can, which takes a second, and needs neither here.
    sys.modules.update({"sklearn": None, "pandas": None})  # type: ignore[dict-item]
    import lightgbm

    arrays = safetensors.numpy.load(sys.stdin.buffer.read())
    booster = lightgbm.train(parameters, lightgbm.Dataset(arrays["inputs"], arrays["labels"]))
    sys.stdout.buffer.write(booster.model_to_string().encode())


if __name__ == "__main__":
    _work(json.loads(sys.argv[1]))
