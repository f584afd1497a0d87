"""The trees as a list of splits in the order made, and the scores that they give a table."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flame_common.trees.arrays import padded

_ROWS_AT_ONCE = 4096  # whose nodes and values fit the cache


@dataclass(frozen=True)
class Splits:
    """Node 1 is a root, and node n has the children 2n and 2n + 1.

    A split at level d that was made in step s belongs to tree s − d.
    """

    step: NDArray[np.int32]
    node: NDArray[np.int32]
    input: NDArray[np.int32]
    threshold: NDArray[np.float32]  # a greater value goes right
    gap_right: NDArray[np.bool_]  # whether a missing value goes right
    values: NDArray[np.float32]  # (splits, 2, outputs): what each side adds to the scores

    @classmethod
    def none(cls, n_outputs: int) -> Self:
        ints, values = np.zeros(0, np.int32), np.zeros((0, 2, n_outputs), np.float32)
        return cls(ints, ints, ints, np.zeros(0, np.float32), np.zeros(0, np.bool_), values)

    @classmethod
    def among(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(*(arrays[f"splits.{field.name}"] for field in fields(cls)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {f"splits.{name}": array for name, array in vars(self).items()}

    def __getitem__(self, part: slice | NDArray[Any]) -> Self:
        return type(self)(*(array[part] for array in vars(self).values()))

    def __add__(self, later: "Splits") -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return type(self)(*(np.concatenate(pair, dtype=pair[0].dtype) for pair in pairs))

    def span(self, first_step: int, end_step: int) -> slice:
        return slice(*np.searchsorted(self.step, [first_step, end_step]))

    def equals(self, other: "Splits") -> bool:
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))


def level_of(nodes: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.frexp(nodes)[1] - 1


class Walk:
    """A table's rows on their way down the unfinished trees."""

    def __init__(self, columns: NDArray[np.float32], depth: int) -> None:
        self.columns, self.depth = columns, depth  # (inputs, rows)
        self.has_missing = np.asarray(np.isnan(columns).any(axis=1))
        self._restart(0)

    def _restart(self, n_outputs: int) -> None:
        n_rows = self.columns.shape[1]
        self._scores = np.zeros((n_rows, n_outputs), np.float32)
        if n_outputs > 2:
            self._scores = padded(self._scores)
        self.scores = self._scores[:, :n_outputs]
        # Each row's node in the tree that has reached each level; 0 once it is in a leaf.
        self.nodes = np.zeros((self.depth, n_rows), np.min_scalar_type(2 ** (self.depth + 1) - 1))
        self.nodes[0] = 1
        self._steps, self._splits = 0, Splits.none(n_outputs)

    def scores_of(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        return self._scores.take(rows, axis=0)[:, : self.scores.shape[1]]

    def follow(self, splits: Splits, steps: int) -> None:
        """Take only the new steps, unless `splits` departs from what was followed so far."""
        if steps < self._steps or not splits[splits.span(0, self._steps)].equals(self._splits):
            self._restart(splits.values.shape[2])
        for step in range(self._steps, steps):
            self._advance(splits[splits.span(step, step + 1)])
        self._steps, self._splits = steps, splits

    def _advance(self, splits: Splits) -> None:
        def by_node(values: NDArray[Any]) -> NDArray[Any]:
            table = np.zeros((2**self.depth, *values.shape[1:]), values.dtype)
            table[splits.node] = values
            return table

        n_rows, (_, _, n_outputs) = self.columns.shape[1], splits.values.shape
        starts, thresholds = (
            by_node(splits.input.astype(np.intp) * n_rows),
            by_node(splits.threshold),
        )
        gap_right = by_node(splits.gap_right & self.has_missing[splits.input])
        is_split = by_node(np.ones(len(splits.node), np.bool_))
        added = np.zeros((2 * len(is_split), self._scores.shape[1]), np.float32)
        added[:, :n_outputs] = by_node(splits.values).reshape(-1, n_outputs)
        children = (np.arange(len(added)) * is_split.repeat(2)).astype(self.nodes.dtype)
        # No index is out of range, and with "clip" `take` is quicker than when it checks.
        for first in range(0, n_rows, _ROWS_AT_ONCE):
            part = slice(first, min(first + _ROWS_AT_ONCE, n_rows))
            nodes, scores = self.nodes[:, part].astype(np.intp), self._scores[part]
            places = starts.take(nodes, mode="clip")
            places += np.arange(part.start, part.stop)
            values = self.columns.take(places, mode="clip")
            right = values > thresholds.take(nodes, mode="clip")
            if gap_right.any():
                right |= np.isnan(values) & gap_right.take(nodes, mode="clip")
            sides = (2 * self.nodes[:, part] + right).astype(np.intp)
            for level_sides in sides:
                scores += added.take(level_sides, axis=0, mode="clip")
            self.nodes[1:, part] = children.take(sides[:-1], mode="clip")
