"""Predicting from a LightGBM model file with NumPy.

torch and LightGBM each bring an OpenMP runtime, and on macOS the two crash in one process. Read
here, the trees also never reach a native parser at a hospital.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flame_common.numerics.scores import softmax
from flame_common.system.parallel import in_threads
from flame_common.trees.bitset_scoring import Questions, TreeBatch, Trees

# Bits of LightGBM's decision_type.
CATEGORICAL, GAP_GOES_LEFT, GAP_IS_NAN = 1, 2, 8

# Rows and leaves that are worked on together: few enough for the cache, and enough that threads
# spend their time in NumPy.
_ROWS_AT_ONCE, _LEAVES_AT_ONCE = 8192, 2048
_MOST_KEPT = 8  # forests: a site is sent the same folds' trees in request after request
_END = "end of trees"
_SHAPE = ("split_feature", "threshold", "decision_type", "left_child", "right_child")


@dataclass(frozen=True)
class Forest:
    n_outputs: int
    questions: Questions
    batches: list[tuple[slice, TreeBatch]]  # each with the outputs that it adds to

    @classmethod
    @lru_cache(_MOST_KEPT)
    def parse(cls, text: str, n_inputs: int, n_outputs: int) -> "Forest":
        """Two classes have one output."""
        body, end, _ = text.partition(_END)
        *shapes, leaves = (re.findall(f"\n{key}=(.*)", body) for key in (*_SHAPE, "leaf_value"))
        n_trees = body.count("\nTree=")
        is_whole = all(len(lines) == n_trees for lines in (*shapes, leaves))
        # A file that was cut short between two trees would still predict, but not as trained.
        if not (n_trees and is_whole and end) or n_trees % n_outputs:
            raise ValueError("the trees are not of the kind that FLAME writes")
        # Where a round's trees differ only in their leaves' values, one walk serves all classes.
        shared = all(
            lines[output::n_outputs] == lines[::n_outputs]
            for lines in shapes
            for output in range(1, n_outputs)
        )
        width = n_outputs if shared else 1
        n_splits, splits = _numbers([lines[::width] for lines in shapes])
        n_leaves, values = _numbers([leaves[output::width] for output in range(width)])
        if (n_leaves != n_splits + 1).any() or (splits[:, 3:] != splits[:, 3:].round()).any():
            raise ValueError("a tree's nodes do not fit together")
        questions, asked = _questions(splits, n_inputs)
        children = splits[:, 3:].clip(-len(values) - 1, len(values)).astype(np.intp)
        trees = Trees(n_splits, asked, children, values)
        trees.check()
        size, batches = max(1, _LEAVES_AT_ONCE // n_leaves.max()), []
        for output in range(0, n_outputs, width):
            own = np.arange(output, len(n_splits), n_outputs // width)
            outputs = slice(output, output + width)
            batches += [
                (outputs, TreeBatch(trees[own[at : at + size]])) for at in range(0, len(own), size)
            ]
        return cls(n_outputs, questions, batches)

    @property
    def n_leaves(self) -> int:
        return sum(batch.n_leaves for _, batch in self.batches)

    def probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        scores = self.scores(inputs)
        return softmax(
            np.hstack([np.zeros_like(scores), scores]) if self.n_outputs == 1 else scores
        )

    def scores(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        starts = range(0, max(1, len(inputs)), _ROWS_AT_ONCE)
        chunks = [inputs[start : start + _ROWS_AT_ONCE] for start in starts]
        return np.concatenate(list(in_threads(self._scores, chunks)))

    def _scores(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        scores = np.zeros((len(inputs), self.n_outputs))
        answers = self.questions.answers(inputs)
        for outputs, batch in self.batches:
            scores[:, outputs] += batch.total(answers)[: len(inputs)]
        return scores


def _numbers(columns: list[list[str]]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """From a line for each tree in each column: how many numbers a tree has, and the numbers."""
    lines = pa.array([line for column in columns for line in column], pa.large_string())
    by_line = pc.ascii_split_whitespace(lines)
    words = pc.list_flatten(by_line)
    is_word = pc.not_equal(words, "")
    owners = np.asarray(pc.list_parent_indices(by_line).filter(is_word))
    sizes = np.bincount(owners, minlength=len(lines)).reshape(len(columns), -1)
    numbers = np.asarray(words.filter(is_word).cast(pa.float64()))  # else raises a ValueError
    if np.isnan(numbers).any() or (sizes != sizes[0]).any():
        raise ValueError("a tree holds something that is no number, or too few")
    return sizes[0], numbers.reshape(len(columns), -1).T


def _questions(splits: NDArray[np.float64], n_inputs: int) -> tuple[Questions, NDArray[np.intp]]:
    feature, threshold = splits[:, 0], splits[:, 1]
    if not np.isin(splits[:, 2], [kind for kind in range(16) if not kind & CATEGORICAL]).all():
        raise ValueError("the trees are not of the kind that FLAME writes")
    decision = splits[:, 2].astype(np.intp)
    if not ((feature >= 0) & (feature < n_inputs)).all():
        raise ValueError("a tree splits on an unknown feature")
    # A split that never met a missing value treats one as zero.
    missing_right = np.where(decision & GAP_IS_NAN, decision & GAP_GOES_LEFT == 0, threshold < 0)
    return Questions.distinct(feature.astype(np.intp), threshold, missing_right)
