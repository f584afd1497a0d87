"""Predicting from a LightGBM model file with NumPy.

torch and LightGBM each bring an OpenMP runtime, and on macOS the two crash in one process. Read
here, the trees also never reach a native parser at a hospital.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.scores import softmax

# Bits of LightGBM's decision_type.
CATEGORICAL, GAP_GOES_LEFT, GAP_IS_NAN = 1, 2, 8

_PATHS_AT_ONCE = 1 << 16  # rows × trees that are walked together; sized for the cache


def tree_fields(text: str) -> Iterator[dict[str, str]]:
    for block in text.partition("end of trees")[0].split("\nTree=")[1:]:
        yield dict(line.partition("=")[::2] for line in block.splitlines())


@dataclass(frozen=True)
class Forest:
    """All trees' splits in flat arrays. A negative child or root `c` is leaf number `~c`."""

    n_outputs: int
    roots: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: NDArray[np.float64]
    gap_goes_right: NDArray[np.bool_]
    children: NDArray[np.intp]  # left and right, interleaved
    leaf_value: NDArray[np.float64]

    @classmethod
    def parse(cls, text: str, n_inputs: int, n_classes: int) -> "Forest":
        roots, children, splits, leaves = [], [], [], []
        n_splits = n_leaves = 0
        for tree in tree_fields(text):
            split, child = (
                np.array([tree[key].split() for key in keys], np.float64).T
                for keys in (
                    ("split_feature", "threshold", "decision_type"),
                    ("left_child", "right_child"),
                )
            )
            leaf = np.array(tree["leaf_value"].split(), np.float64)
            # Children come after their parent, so every walk ends.
            parent = np.arange(len(split))[:, None]
            sound = np.where(
                child < 0, -child <= len(leaf), (child > parent) & (child < len(split))
            )
            if not sound.all() or len(leaf) != len(split) + 1:
                raise ValueError("a tree's nodes do not fit together")
            roots.append(n_splits if len(split) else ~n_leaves)
            children.append(np.where(child < 0, child - n_leaves, child + n_splits))
            splits.append(split)
            leaves.append(leaf)
            n_splits, n_leaves = n_splits + len(split), n_leaves + len(leaf)

        feature, threshold, decision = np.concatenate(splits).T
        decision = decision.astype(np.intp)
        n_outputs = 1 if n_classes == 2 else n_classes
        if (decision & CATEGORICAL).any() or len(roots) % n_outputs:
            raise ValueError("the trees are not of the kind that FLAME writes")
        if not ((feature >= 0) & (feature < n_inputs)).all():
            raise ValueError("a tree splits on an unknown feature")
        return cls(
            n_outputs,
            np.array(roots),
            feature.astype(np.intp),
            threshold.copy(),
            # A split that never met a gap treats one as zero.
            np.where(decision & GAP_IS_NAN, decision & GAP_GOES_LEFT == 0, threshold < 0),
            np.concatenate(children).astype(np.intp).ravel(),
            np.concatenate(leaves),
        )

    def probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        scores = np.zeros((len(inputs), max(self.n_outputs, 2)))
        step = max(1, _PATHS_AT_ONCE // len(self.roots))
        for start in range(0, len(inputs), step):
            scores[start : start + step, -self.n_outputs :] = self._scores(inputs[start:][:step])
        return softmax(scores)

    def _scores(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        cells = inputs.astype(np.float64).ravel()
        has_gaps = np.isnan(cells).any()
        reached = np.tile(self.roots, len(inputs))
        walking = np.flatnonzero(reached >= 0)
        node = reached[walking]
        row_start = walking // len(self.roots) * inputs.shape[1]
        while len(node):
            value = cells.take(row_start + self.feature.take(node))
            right = value > self.threshold.take(node)
            if has_gaps:
                right |= np.isnan(value) & self.gap_goes_right.take(node)
            node = self.children.take(2 * node + right)
            reached[walking] = node
            going = np.flatnonzero(node >= 0)
            node, walking, row_start = node.take(going), walking.take(going), row_start.take(going)
        values = self.leaf_value.take(~reached).reshape(len(inputs), -1, self.n_outputs)
        return np.asarray(values.sum(axis=1))
