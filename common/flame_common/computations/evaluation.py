"""Requests about a finished model, on the sites' test rows.

An axis of length 2 holds the rows of other classes [0] and a class's own rows [1].
"""

import math
from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import SCORE_BINS
from flame_common.protocol.requests import ModelRequest, SumRequest, require, require_shape
from flame_common.protocol.sums import Summand, cells, exact, pooled

_MOST_EDGES = 4 * SCORE_BINS
_MOST_GROUPS = 20


class OfModels(ModelRequest, SumRequest):
    """About each of `members` as it was trained, and then about the fused model."""

    message_type = "evaluate"
    held_out_may_answer = True

    members: tuple[str, ...] = ()

    @property
    def n_models(self) -> int:
        return len(self.members) + 1

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(set(self.members) <= self.manifest.weights.keys())


class Score(OfModels):
    """The counts that a paper prints."""

    discloses = "test counts"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes = len(schema.classes)
        return {
            "confusion": exact((self.n_models, n_classes, n_classes)),
            # Rows that only the fused model gets right [0], and that only the member does [1].
            "discordant": exact((len(self.members), 2)),
            "patients": exact((n_classes, 2)),
            "all_patients": exact(),
        }


class PrivateScore(OfModels):
    """Under ε, patients by their risk of each class, between the `edges` [model, class, edge].

    Of two classes only the second is ranked. Of more, the confusion matrices are counted too.
    """

    discloses = "noisy test counts"
    part = Part.TEST

    def check(self, schema: Schema) -> None:
        super().check(schema)
        n_ranked = 1 if len(schema.classes) == 2 else len(schema.classes)
        require_shape(edges := self.arrays["edges"], "f", self.n_models, n_ranked, None)
        require(edges.shape[2] <= SCORE_BINS and (np.diff(edges) >= 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_models, n_ranked, n_edges = self.arrays["edges"].shape
        histograms = {"histograms": cells((n_models, n_ranked, 2, n_edges + 1))}
        if n_ranked == 1:
            return histograms
        return histograms | {"confusion": cells((n_models, n_ranked, n_ranked))}

    def sensitivity(self, schema: Schema) -> float:
        return self.norm(len(schema.classes))

    def norm(self, n_classes: int) -> float:
        return math.sqrt(self.n_models * (1 if n_classes == 2 else 1 + n_classes))


class ByClass(OfModels):
    """The same sums for each class in `ranked`, against the other classes."""

    ranked: tuple[int, ...]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(all(0 <= index < len(schema.classes) for index in self.ranked))

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            f"{name} {index}": summand
            for index in self.ranked
            for name, summand in self.of_class(index).items()
        }

    @abstractmethod
    def of_class(self, index: int) -> Mapping[str, Summand]: ...


class ScoreHistograms(ByClass):
    """The rows whose score for a class lies between each two of its `edges`."""

    discloses = "histograms of test scores"

    def edges(self, index: int) -> Floats:
        """[model, edge], on the scale of `score_positions`."""
        return self.arrays[f"edges {index}"]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        for index in self.ranked:
            require_shape(self.edges(index), "f", self.n_models, None)
            require(2 <= self.edges(index).shape[1] <= _MOST_EDGES)
            _require_rising_shares(self.edges(index))

    def of_class(self, index: int) -> Mapping[str, Summand]:
        n_bins = self.edges(index).shape[1] - 1
        return {"histograms": cells((self.n_models, 2, n_bins)), "totals": pooled((2,))}


class Placements(ScoreHistograms):
    """Sums of DeLong's placement values under `distributions`, and counts by risk group."""

    discloses = "sums of test scores' ranks, and calibration counts"

    def groups(self, index: int) -> Floats:
        """The edges of the fused model's risk groups, from 0 to 1."""
        return self.arrays[f"groups {index}"]

    def distributions(self, index: int) -> Floats:
        """[model, side, edge]: the share of rows below each edge."""
        return self.arrays[f"distributions {index}"]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        for index in self.ranked:
            n_edges = self.edges(index).shape[1]
            require_shape(self.distributions(index), "f", self.n_models, 2, n_edges)
            _require_rising_shares(self.distributions(index))
            require_shape(groups := self.groups(index), "f", None)
            require(2 <= len(groups) <= _MOST_GROUPS + 1 and (groups[0], groups[-1]) == (0, 1))
            _require_rising_shares(groups)

    def of_class(self, index: int) -> Mapping[str, Summand]:
        widths = np.diff(self.groups(index))
        return {
            "totals": pooled((2,)),
            "sums": pooled((self.n_models, 2)),
            "squares": pooled((self.n_models, 2)),
            "groups": cells((2, len(widths))),
            "offsets": cells(widths.shape, widths / 2),  # from each group's middle
        }


def _require_rising_shares(values: Floats) -> None:
    """The bounds on placement values rest on this."""
    require((np.diff(values, prepend=0, append=1) >= 0).all())
