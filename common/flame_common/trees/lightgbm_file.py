"""Writing the splits as a LightGBM model file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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
    return _file("\n".join(header), _trees(splits, gains, covers, start, n_rows))


def mean_of_models(files: Sequence[str]) -> str:
    """All their trees in one file, with the leaves' values divided among them."""

    def divided(line: re.Match[str]) -> str:
        return _line("leaf_value", (f"{float(v) / len(files):.7g}" for v in line[1].split()))

    parts = [re.split(r"\n+(?:Tree=\d+|end of trees)\n", text) for text in files]
    bodies = (re.sub("leaf_value=(.*)", divided, body) for own in parts for body in own[1:-1])
    return _file(parts[0][0], (f"{body}\n" for body in bodies))


def _file(header: str, bodies: Iterable[str]) -> str:
    trees = (f"Tree={number}\n{body}\n" for number, body in enumerate(bodies))
    return "\n".join([header, "", *trees, "end of trees", ""])


def _trees(
    splits: Splits,
    gains: NDArray[np.float32],
    covers: NDArray[np.float32],
    start: NDArray[np.float64],
    n_rows: int,
) -> Iterator[str]:
    """LightGBM's explanations weigh a node by its rows. Those are never counted, so each split
    divides its rows as it divides its hessians, which is what XGBoost's explanations use."""
    tree = np.unique(splits.step - level_of(splits.node), return_inverse=True)[1]
    order = np.lexsort((splits.node, tree))
    splits, gains, covers, tree = splits[order], gains[order], covers[order] + 1e-3, tree[order]
    names = tree.astype(np.int64) << 32 | splits.node
    parent, side = names.searchsorted(names - splits.node + splits.node // 2), splits.node % 2
    level = level_of(splits.node)
    below_roots = [np.flatnonzero(level == own) for own in range(1, level.max(initial=0) + 1)]

    # Each of these is of a split's two sides.
    values, rows = splits.values.astype(np.float64), covers / covers.sum(axis=1, keepdims=True)
    values[:1] += start
    rows[level == 0] *= n_rows
    for own in below_roots:
        values[own] += values[parent[own], side[own], None]
        rows[own] *= rows[parent[own], side[own], None]
    counts, is_leaf = rows.round().clip(1).astype(np.intp), np.ones(rows.shape, np.bool_)
    first = np.append(np.flatnonzero(level == 0), len(tree))  # each tree's root, and then the end
    children = np.zeros(rows.shape, np.intp)
    for own in reversed(below_roots):
        at = parent[own], side[own]
        counts[at], is_leaf[at] = counts[own].sum(axis=1), False
        children[at] = own - first[tree[own]]
    first_leaf = first + np.arange(len(first))
    children[is_leaf] = ~(np.arange(is_leaf.sum()) - first_leaf[tree[is_leaf.nonzero()[0]]])
    leaf_counts, leaf_values = counts[is_leaf], values[is_leaf]
    if not len(tree):
        first, first_leaf = np.array([0, 0]), np.array([0, 1])
        leaf_counts, leaf_values = np.array([max(n_rows, 1)]), start[None]

    of_splits = {
        "split_feature": splits.input,
        "split_gain": gains,
        "threshold": splits.threshold.astype(np.float64),
        "decision_type": GAP_IS_NAN | np.where(splits.gap_right, 0, GAP_GOES_LEFT),
        "left_child": children[:, 0],
        "right_child": children[:, 1],
        "internal_count": counts.sum(axis=1),
    }
    shared = [_lines(key, numbers, first) for key, numbers in of_splits.items()]
    shared.append(_lines("leaf_count", leaf_counts, first_leaf))
    outputs = [_lines("leaf_value", own, first_leaf) for own in leaf_values.T.astype(np.float32)]
    for number, n_leaves in enumerate(np.diff(first_leaf)):
        shape = [f"num_leaves={n_leaves}", "num_cat=0", *(lines[number] for lines in shared)]
        yield from ("\n".join([*shape, lines[number], "shrinkage=1", ""]) for lines in outputs)


def _lines(key: str, numbers: NDArray[Any], ends: NDArray[np.intp]) -> list[str]:
    """One for each tree. Arrow writes the fewest digits that give a number back, and quickly."""
    by_tree = pa.ListArray.from_arrays(ends, pa.array(numbers).cast(pa.string()))
    return [f"{key}={line}" for line in pc.binary_join(by_tree, " ").to_pylist()]
