"""Predicting from a LightGBM model file with NumPy.

torch and LightGBM each bring an OpenMP runtime, and on macOS the two crash in one process. Read
here, the trees also never reach a native parser at a hospital.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.scores import softmax
from flame_common.system.parallel import in_threads
from flame_common.trees.bitset_scoring import Questions, Tree, TreeBatch

# Bits of LightGBM's decision_type.
CATEGORICAL, GAP_GOES_LEFT, GAP_IS_NAN = 1, 2, 8

# Rows and leaves that are worked on together: few enough for the cache, and enough that threads
# spend their time in NumPy.
_ROWS_AT_ONCE, _LEAVES_AT_ONCE = 8192, 2048
_END = "end of trees"


def tree_fields(text: str) -> Iterator[dict[str, str]]:
    for block in text.partition(_END)[0].split("\nTree=")[1:]:
        yield dict(line.partition("=")[::2] for line in block.splitlines())


_SHAPE = ("split_feature", "threshold", "decision_type", "left_child", "right_child")


@dataclass(frozen=True)
class Forest:
    n_outputs: int
    questions: Questions
    batches: list[tuple[slice, TreeBatch]]  # each with the outputs that it adds to

    @classmethod
    def parse(cls, text: str, n_inputs: int, n_outputs: int) -> "Forest":
        """Two classes have one output."""
        fields = list(tree_fields(text))
        # A file that was cut short between two trees would still predict, but not as trained.
        if not fields or len(fields) % n_outputs or _END not in text:
            raise ValueError("the trees are not of the kind that FLAME writes")
        # Where a round's trees differ only in their leaves' values, one walk serves all classes.
        shapes = [[tree[key] for key in _SHAPE] for tree in fields]
        shared = all(shape == shapes[at - at % n_outputs] for at, shape in enumerate(shapes))
        width = n_outputs if shared else 1
        splits = [_numbers(shape) for shape in shapes[::width]]
        questions, asked = _questions(np.concatenate(splits), n_inputs)
        ends = np.cumsum([len(split) for split in splits])
        trees = [
            Tree(own, split[:, 3:], _numbers([t["leaf_value"] for t in fields[at : at + width]]))
            for at, split, own in zip(
                range(0, len(fields), width), splits, np.split(asked, ends[:-1]), strict=True
            )
        ]
        size = max(1, _LEAVES_AT_ONCE // max(len(tree.values) for tree in trees))
        batches = []
        for output in range(0, n_outputs, width):
            own = trees[output :: n_outputs // width]
            outputs = slice(output, output + width)
            batches += [
                (outputs, TreeBatch(own[at : at + size])) for at in range(0, len(own), size)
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


def _numbers(lines: list[str]) -> NDArray[np.float64]:
    """A column for each line."""
    numbers = np.array([line.split() for line in lines], np.float64).T
    if np.isnan(numbers).any():
        raise ValueError("a tree holds something that is no number")
    return numbers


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
