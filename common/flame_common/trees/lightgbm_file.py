"""Writing the splits as a LightGBM model file."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.forest import GAP_GOES_LEFT, GAP_IS_NAN
from flame_common.trees.splits import Splits, level_of


def _line(key: str, values: Iterable[object]) -> str:
    return f"{key}={' '.join(map(str, values))}"


def write_model(
    splits: Splits,
    gains: NDArray[np.float32],
    covers: NDArray[np.float32],
    start: NDArray[np.float64],
    n_inputs: int,
    n_rows: int,
    *,
    is_raw: bool = False,
) -> str:
    """LightGBM has no tree with several outputs, so each is written once for each class.

    With `is_raw` the scores stand for no classes' probabilities.
    """
    n_outputs = len(start)
    objective = "binary sigmoid:1" if n_outputs == 1 else f"multiclass num_class:{n_outputs}"
    header = [
        "tree",
        "version=v4",
        f"num_class={n_outputs}",
        f"num_tree_per_iteration={n_outputs}",
        "label_index=0",
        f"max_feature_idx={n_inputs - 1}",
        *([] if is_raw else [f"objective={objective}"]),
        _line("feature_names", (f"Column_{index}" for index in range(n_inputs))),
        _line("feature_infos", ["none"] * n_inputs),
    ]
    members = defaultdict(list)
    for index, tree in enumerate((splits.step - level_of(splits.node)).tolist()):
        members[tree].append(index)
    blocks: list[str] = []
    for own in list(members.values()) or [[]]:
        root_value = 0 * start if blocks else start
        blocks += _trees(
            splits[np.array(own, np.intp)], gains[own], covers[own], root_value, n_rows
        )
    trees = (f"Tree={number}\n{block}\n" for number, block in enumerate(blocks))
    return "\n".join([*header, "", *trees, "end of trees", ""])


def _trees(
    splits: Splits,
    gains: NDArray[np.float32],
    covers: NDArray[np.float32],
    root_value: NDArray[np.float64],
    n_rows: int,
) -> list[str]:
    """LightGBM's explanations weigh a node by its rows. Those are never counted, so each split
    divides its rows as it divides its hessians, which is what XGBoost's explanations use."""
    inner = {node: index for index, node in enumerate(splits.node.tolist())}
    value, rows = {1: root_value}, {1: float(n_rows)}
    for node, index in inner.items():
        shares = (covers[index] + 1e-3) / (covers[index] + 1e-3).sum()
        for side in (0, 1):
            value[2 * node + side] = value[node] + splits.values[index, side]
            rows[2 * node + side] = rows[node] * shares[side]
    leaves = [node for node in value if node not in inner]
    counts = {node: max(1, round(rows[node])) for node in leaves}
    for node in reversed(inner):
        counts[node] = counts[2 * node] + counts[2 * node + 1]
    number = inner | {node: ~index for index, node in enumerate(leaves)}
    shared = [
        f"num_leaves={len(leaves)}",
        "num_cat=0",
        _line("split_feature", splits.input),
        _line("split_gain", gains),
        _line("threshold", splits.threshold.tolist()),
        _line("decision_type", GAP_IS_NAN | np.where(splits.gap_right, 0, GAP_GOES_LEFT)),
        _line("left_child", (number[2 * node] for node in inner)),
        _line("right_child", (number[2 * node + 1] for node in inner)),
        _line("leaf_count", (counts[node] for node in leaves)),
        _line("internal_count", (counts[node] for node in inner)),
    ]
    return [
        "\n".join([*shared, _line("leaf_value", (f"{v:.9g}" for v in output)), "shrinkage=1", ""])
        for output in np.array([value[node] for node in leaves]).T.tolist()
    ]
