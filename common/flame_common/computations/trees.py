"""What the trees ask of the sites."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from flame_common.computations.validation import Magnification, validation_summands
from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.protocol.requests import FeatureSum, require, require_shape
from flame_common.protocol.sums import HISTOGRAM, SMALL_HISTOGRAM, WIDE_HISTOGRAM, Summand, cells
from flame_common.study.members import MAX_DEPTH
from flame_common.trees.cells import Cells
from flame_common.trees.splits import Splits

Bits = Literal[16, 32, 64]
ENCODINGS = {each.bits: each for each in (SMALL_HISTOGRAM, HISTOGRAM, WIDE_HISTOGRAM)}
MAX_TURNS = 64


def hessian_scale(schema: Schema) -> float:
    """Scaled by this, a hessian has a gradient's range and noise."""
    return 1 / schema.outcome.max_curvature


def n_outputs(schema: Schema) -> int:
    return schema.outcome.n_free_scores


def longest_terms(schema: Schema) -> float:
    """The Euclidean norm that a patient's gradients and hessians are held to under ε."""
    return 1.2 if n_outputs(schema) == 1 else 1.8


class CountBins(FeatureSum):
    """For each of the trees' inputs, the training rows between its `edges`, and then with a gap.

    The inputs' edges are laid end to end, and `n_edges` says how many each has. Only the `wanted`
    bins are counted, since the noise in a bin that was counted again would average out.
    """

    discloses = "noisy counts that place the trees' bins"

    def check(self, schema: Schema) -> None:
        sizes = self.arrays["n_edges"]
        require_shape(sizes, "i", len(schema.input_names))
        require_shape(self.arrays["edges"], "f", int(np.abs(sizes).sum()))
        require_shape(self.arrays["wanted"], "b", int((sizes + 2).sum()))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"bins": cells((int(self.arrays["wanted"].sum()),))}


class Grow(FeatureSum):
    """Under the splits of the first `steps`: each cell's gradients, and the validation results."""

    discloses = "noisy gradient histograms with validation counts"
    message_type = "train"
    part = Part.TRAIN

    round: int = Field(ge=1)
    steps: int = Field(ge=0)
    depth: int = Field(ge=1, le=MAX_DEPTH)
    start: tuple[float, ...]  # the scores before any tree
    class_weights: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    bits: Bits = 32
    with_validation: bool = True
    magnified: Magnification = 1
    turns: int = Field(1, ge=1, le=MAX_TURNS)  # a row is in the histograms of one round in so many

    @cached_property
    def layout_of_cells(self) -> Cells:
        return Cells.among(self.arrays)

    @property
    def splits(self) -> Splits:
        return Splits.among(self.arrays)

    @property
    def validates(self) -> bool:
        return self.with_validation and not self.noise

    def check(self, schema: Schema) -> None:
        splits, drawn, outputs = self.splits, self.layout_of_cells, n_outputs(schema)
        n_splits, n_draws, n_inputs = len(splits.step), len(drawn.level), len(schema.input_features)
        require(self.steps <= self.round)
        require((len(self.start), len(self.class_weights)) == (outputs, len(schema.classes)))
        for array in (splits.step, splits.node, splits.input):
            require_shape(array, "i", n_splits)
        require_shape(splits.threshold, "f", n_splits)
        require_shape(splits.gap_right, "b", n_splits)
        require_shape(splits.values, "f", n_splits, 2, outputs)
        require(((splits.node > 0) & (splits.node < 2**self.depth)).all())
        require(((splits.input >= 0) & (splits.input < n_inputs)).all())
        for array in (drawn.level, drawn.input, drawn.gap_bin):
            require_shape(array, "i", n_draws)
        require_shape(drawn.nodes, "i", None)
        require_shape(drawn.cuts, "f", n_draws, None)
        drawn.check(self.depth, n_inputs)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.layout_of_cells), 2 * n_outputs(schema)
        summands = {"histograms": cells(shape, encoding=ENCODINGS[self.bits])}
        if self.validates:
            summands |= validation_summands(schema)
        return summands

    def sensitivity(self, schema: Schema) -> float:
        return longest_terms(schema) * math.sqrt(len(self.layout_of_cells.input))
