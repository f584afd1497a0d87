"""Sending many rows through many trees at once, with one bit for each row.

A set of rows is a string of bits, so one AND takes 64 rows through a split. Although every split
is then visited, that is over ten times faster in NumPy than following each row's own path.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.arrays import padded, places, unbuffered

RowSets = NDArray[np.uint64]  # (sets, words of 64 rows)
_VALUES_AT_ONCE = 65_536  # of leaves, which then stay in the cache


@dataclass(frozen=True)
class Questions:
    """The distinct questions that splits ask, in the order of their features. Yes goes right."""

    feature: NDArray[np.intp]
    threshold: NDArray[np.float32]
    missing_is_yes: NDArray[np.bool_]

    @classmethod
    def distinct(
        cls,
        feature: NDArray[np.intp],
        threshold: NDArray[np.float64],
        missing_is_yes: NDArray[np.bool_],
    ) -> tuple["Questions", NDArray[np.intp]]:
        """Return the questions, and which of them each split asks."""
        # Inputs are float32, and none lies between a threshold and the float32 just below it.
        with np.errstate(over="ignore"):
            near = threshold.astype(np.float32)
            below = np.where(near > threshold, np.nextafter(near, -np.inf), near)
        keys = feature << 33 | missing_is_yes.astype(np.intp) << 32 | below.view(np.uint32)
        _, first, asked = np.unique(keys, return_index=True, return_inverse=True)
        return cls(feature[first], below[first], missing_is_yes[first]), asked

    def answers(self, inputs: NDArray[np.float32]) -> RowSets:
        """For each question, the rows that answer yes."""
        columns = np.zeros((inputs.shape[1], -(-len(inputs) // 64) * 64), np.float32)
        columns[:, : len(inputs)] = inputs.T
        yes = np.empty((len(self.feature), columns.shape[1] // 8), np.uint8)
        missing = np.packbits(np.isnan(columns), axis=1)
        starts = np.flatnonzero(
            np.diff(2 * self.feature + self.missing_is_yes, prepend=-1, append=-1)
        )
        with unbuffered():
            for start, end in pairwise(starts.tolist()):
                feature, own = self.feature[start], slice(start, end)
                yes[own] = np.packbits(columns[feature] > self.threshold[own, None], axis=1)
                if self.missing_is_yes[start]:
                    yes[own] |= missing[feature]
        return yes.view(np.uint64)


@dataclass(frozen=True)
class Trees:
    """Laid end to end. Split 0 is a tree's root, unless it has only a leaf, and a negative child
    `c` is its leaf `~c`."""

    n_splits: NDArray[np.intp]  # of each tree, which has one more leaf
    asked: NDArray[np.intp]  # (splits,)
    children: NDArray[np.intp]  # (splits, 2)
    values: NDArray[np.float64]  # (leaves, outputs)

    def check(self) -> None:
        """Every node but a root has one parent, which comes before it."""
        tree, split = (each[:, None] for each in places(self.n_splits))
        size, children = self.n_splits[tree], self.children
        is_known = np.where(children < 0, ~children <= size, (split < children) & (children < size))
        nodes = (2 * self.n_splits + 1).cumsum()[tree] - size + children
        if not is_known.all() or np.bincount(nodes.ravel()).max(initial=0) > 1:
            raise ValueError("a tree's nodes do not fit together")

    def __getitem__(self, chosen: NDArray[np.intp]) -> "Trees":
        splits, leaves = (_positions_in(self.n_splits + extra, chosen) for extra in (0, 1))
        arrays = self.asked[splits], self.children[splits], self.values[leaves]
        return Trees(self.n_splits[chosen], *arrays)


def _positions_in(sizes: NDArray[np.intp], chosen: NDArray[np.intp]) -> NDArray[np.intp]:
    """Of the `chosen` lists' items, among those of all the lists."""
    owner, place = places(sizes[chosen])
    return np.asarray((sizes.cumsum() - sizes)[chosen][owner] + place)


class TreeBatch:
    """Trees whose nodes are numbered level by level, so a level takes four array operations."""

    def __init__(self, trees: Trees) -> None:
        n_trees, self.n_leaves = len(trees.n_splits), len(trees.values)
        self._n_trees, self._n_nodes = n_trees, 2 * self.n_leaves - n_trees
        self._bits = int(trees.n_splits.max()).bit_length()  # of a leaf's number
        room = 1 << self._bits  # for each tree's splits, and for its leaves
        asked = np.zeros((n_trees, room), np.intp)
        children = np.zeros((n_trees, room, 2), np.intp)
        values = np.zeros((n_trees, room, trees.values.shape[1]))
        used = places(trees.n_splits)
        asked[used], children[used] = trees.asked, trees.children
        values[places(trees.n_splits + 1)] = trees.values
        self._values, self._n_outputs = values.reshape(n_trees * room, -1), values.shape[2]
        if self._n_outputs == 3:
            self._values = padded(self._values)
        self._first_values = np.arange(n_trees)[:, None] * room

        # The node of each leaf. One that a tree lacks is an extra node, which no row reaches.
        self._leaves = np.full((room, n_trees), self._n_nodes)
        self._levels: list[tuple[NDArray[np.intp], NDArray[np.intp]]] = []
        tree, node = np.arange(n_trees), np.where(trees.n_splits, 0, ~0)
        numbered = 0
        while len(node):
            numbers, splits = numbered + np.arange(len(node)), node >= 0
            numbered += len(node)
            self._leaves[~node[~splits], tree[~splits]] = numbers[~splits]
            tree, node = tree[splits], node[splits]
            self._levels.append((numbers[splits], asked[tree, node]))
            tree, node = np.tile(tree, 2), children[tree, node].T.ravel()

    def total(self, answers: RowSets) -> NDArray[np.float64]:
        """The sum over trees of each row's leaf values, as (rows, outputs)."""
        leaves = self._rows_at_nodes(answers).take(self._leaves, axis=0)
        number = np.zeros((self._n_trees, 64 * answers.shape[1]), np.min_scalar_type(len(leaves)))
        # A row is in one leaf of each tree. The top bit of that leaf's number says whether it is
        # in the upper half; folding that half onto the lower brings the next bit to the top.
        for _ in range(self._bits):
            leaves, upper = leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]
            number += number
            number += np.unpackbits(np.bitwise_or.reduce(upper).view(np.uint8), axis=1)
            leaves |= upper
        total = np.zeros((number.shape[1], self._values.shape[1]))
        size = max(1, _VALUES_AT_ONCE // max(total.size, 1))
        for first in range(0, self._n_trees, size):
            part = slice(first, first + size)
            at = number[part] + self._first_values[part]
            for values in self._values.take(at, axis=0, mode="clip"):
                total += values
        return total[:, : self._n_outputs]

    def _rows_at_nodes(self, answers: RowSets) -> RowSets:
        reached = np.empty((self._n_nodes + 1, answers.shape[1]), np.uint64)
        reached[: self._n_trees], reached[-1] = ~np.uint64(0), 0
        start = self._n_trees
        for parents, asked in self._levels:
            middle, end = start + len(parents), start + 2 * len(parents)
            left, right = reached[start:middle], reached[middle:end]
            # In its default mode `take` fills a buffer first. No index is out of range.
            reached[:start].take(parents, axis=0, out=left, mode="clip")
            answers.take(asked, axis=0, out=right, mode="clip")
            right &= left
            left ^= right
            start = end
        return reached
