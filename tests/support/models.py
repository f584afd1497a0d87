"""Models with random members, for tests that need no training."""

import numpy as np
import safetensors.numpy

from flame_common.data.manifest import Calibration, Manifest
from flame_common.data.schema import Category, Number, Schema
from flame_common.members.linear.predictor import Linear
from flame_common.model import Model
from flame_common.networks import build_network
from flame_common.study import Architecture, TableFormat

FEATURES = (
    Number(name="age", median=0.0, mean=0.2, scale=1.0),
    Category(name="smoker", levels=("never", "now", "once"), mode="never", shares=(0.5, 0.2, 0.3)),
    Number(name="stroke", median=0.0, mean=0.1, scale=0.3),
    Number(name="score", median=0.5, mean=0.5, scale=2.0),
)


def random_trees(rng, n_inputs, n_classes, *, rounds, leaves, shared=False):
    """LightGBM's text. Trees grow as its own do, a leaf at a time, to at most `leaves`."""
    text = "tree\n"
    for _ in range(rounds):
        for output in range(1 if n_classes == 2 else n_classes):
            if not (output and shared):
                splits = rng.integers(leaves // 2, leaves)
                children, parent_of = np.zeros((splits, 2), int), {}
                for split in range(splits):
                    leaf = rng.integers(split + 1)
                    if split:
                        children[parent_of[leaf]] = split
                    children[split] = ~leaf, ~(split + 1)
                    parent_of |= {leaf: (split, 0), split + 1: (split, 1)}
                shape = {
                    "split_feature": rng.integers(n_inputs, size=splits),
                    "threshold": rng.normal(size=splits).round(1),
                    "decision_type": rng.choice([2, 8, 10], splits),
                    "left_child": children[:, 0],
                    "right_child": children[:, 1],
                }
            tree = {**shape, "leaf_value": rng.normal(0, 0.4, splits + 1)}
            text += "\nTree=0\n" + "".join(
                f"{k}={' '.join(map(str, v))}\n" for k, v in tree.items()
            )
    return text + "\nend of trees\n"


def random_model(
    features=FEATURES,
    classes=("CN", "MCI", "AD"),
    weights=None,
    id="patient",
    history=None,
    network=None,
):
    rng, schema = (
        np.random.default_rng(0),
        Schema(classes=classes, features=features, history=history),
    )
    n_inputs, n_classes = len(schema.input_names), len(classes)
    weights = weights or {"network": 0.3, "trees": 0.5, "linear": 0.2}
    architecture = network or Architecture()
    members = {
        "network": safetensors.numpy.save(build_network(architecture, schema).named_arrays()),
        "trees": random_trees(rng, n_inputs, n_classes, rounds=30, leaves=6).encode(),
        "linear": Linear(rng.normal(size=(n_inputs, n_classes)), np.zeros(n_classes)).to_bytes(),
    }
    manifest = Manifest(
        target="stage",
        id=id,
        synthetic=True,
        table=TableFormat(),
        inputs=schema,
        architecture=architecture,
        weights=weights,
        calibrations={"network": Calibration(slope=3, offsets=rng.normal(size=n_classes).tolist())},
        decision_weights=tuple(range(1, n_classes + 1)),
    )
    return Model(manifest, {member: members[member] for member in weights})
