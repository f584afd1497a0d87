"""What the trees ask of the sites."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from flame_common.requests import SumRequest
from flame_common.schema import Schema
from flame_common.splits import Part
from flame_common.study.members import MAX_DEPTH
from flame_common.sums import (
    COUNT,
    GRADIENT,
    HISTOGRAM,
    REAL,
    SMALL_HISTOGRAM,
    WIDE_HISTOGRAM,
    Summand,
)
from flame_common.trees.cells import Cells
from flame_common.trees.splits import Splits

Bits = Literal[16, 32, 64]
ENCODINGS = {each.bits: each for each in (SMALL_HISTOGRAM, HISTOGRAM, WIDE_HISTOGRAM)}
HESSIAN_SCALE = 4  # p(1 − p) is at most a quarter; scaled, it has a gradient's range and noise


def n_outputs(schema: Schema) -> int:
    return 1 if len(schema.classes) == 2 else len(schema.classes)


def longest_terms(schema: Schema) -> float:
    """The Euclidean norm that a patient's gradients and hessians are held to under ε."""
    return 1.2 if n_outputs(schema) == 1 else 1.8


class CountBins(SumRequest):
    """For each of the trees' inputs, the training rows between its `edges`, and then with a gap.

    The inputs' edges are laid end to end, and `n_edges` says how many each has.
    """

    cells: ClassVar[str] = "bins"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_bins = len(self.arrays["edges"]) + 2 * len(self.arrays["n_edges"])
        return {"bins": Summand(GRADIENT, (n_bins,))}


class Grow(SumRequest):
    """Under the splits of the first `steps`: each cell's gradients, and the validation results."""

    message_type: ClassVar[str] = "train"
    part: ClassVar[Part] = Part.TRAIN
    cells: ClassVar[str] = "histograms"

    round: int = Field(ge=1)
    steps: int = Field(ge=0)
    depth: int = Field(ge=1, le=MAX_DEPTH)
    start: tuple[float, ...]  # the scores before any tree
    class_weights: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    bits: Bits = 32
    with_validation: bool = True

    @cached_property
    def layout_of_cells(self) -> Cells:
        return Cells.among(self.arrays)

    @property
    def splits(self) -> Splits:
        return Splits.among(self.arrays)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = len(self.layout_of_cells), 2 * n_outputs(schema)
        summands = {"histograms": Summand(ENCODINGS[self.bits], shape)}
        if self.with_validation and not self.noise:
            n_classes = len(schema.classes)
            summands["confusion"] = Summand(COUNT, (n_classes, n_classes))
            summands["log_losses"] = Summand(REAL, (n_classes,))
        return summands

    def sensitivity(self, schema: Schema) -> float:
        return longest_terms(schema) * math.sqrt(len(self.layout_of_cells.input))
