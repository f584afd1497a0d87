"""Requests about a finished model of a time or a number, on the rows that it is scored on.

Times are parted at `cuts`, and the interval after the last is open. A patient who is censored at
a cut has got through the interval before it. A row's `ranks` place each of its predictions between
0 and 1, and `n_bins` part that range evenly.
"""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

from flame_common.computations.evaluation import OfModels
from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.schema import Schema
from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import SCORE_BINS
from flame_common.protocol.requests import require, require_shape
from flame_common.protocol.sums import Summand, cells, exact, pooled

MOST_BINS = 10
MOST_SCATTER = 0.25
_MOST_KNOTS, _MOST_CUTS = 4 * SCORE_BINS, 512


class OfOutcome(OfModels):
    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(schema.scored)

    def _require(self, name: str, *shape: int | None) -> Floats:
        require_shape(values := self.arrays[name], "f", *shape)
        require(np.isfinite(values).all())
        return values

    def _require_knots(self, schema: Schema) -> Floats:
        knots = self._require("knots", self.n_models, len(schema.outcome.names), None)
        require(2 <= knots.shape[2] <= _MOST_KNOTS and (np.diff(knots) >= 0).all())
        return knots


class CountScored(OfOutcome):
    """The counts that a paper prints, by class, and the rows' weight in the noisy sums."""

    discloses = "test counts"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = (len(schema.classes),)
        return {"patients": exact(shape), "rows": exact(), "all": exact(), "weight": pooled(shape)}


class CountPredictions(OfOutcome):
    """Between the `knots` [model, column, knot]: all rows [0], and any with the event [1]."""

    discloses = "histograms of test scores"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self._require_knots(schema)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        models, columns, knots = self.arrays["knots"].shape
        sides = min(len(schema.classes), 2)
        return {"counts": cells((models, columns, sides, knots - 1)), "totals": pooled((sides,))}


class _Ranked(OfOutcome):
    n_bins: int = Field(ge=1, le=MOST_BINS)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        ranks = self._require("ranks", *self._require_knots(schema).shape)
        require((np.diff(ranks, prepend=0, append=1) >= 0).all())


class _Timed(OfOutcome):
    @property
    def n_intervals(self) -> int:
        return len(self.arrays["cuts"]) + 1

    def check(self, schema: Schema) -> None:
        super().check(schema)
        cuts = self._require("cuts", None)
        require(isinstance(schema.outcome, Survival) and 0 < len(cuts) <= _MOST_CUTS)
        require((np.diff(cuts, prepend=0) > 0).all())


class CountLeaving(_Timed):
    """The rows of each class that leave in each interval."""

    discloses = "a noisy life table of test rows over a few wide intervals"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes = len(schema.classes)
        return {"leaving": cells((n_classes, self.n_intervals)), "totals": pooled((n_classes,))}


class CountByRisk(_Timed, _Ranked):
    """The same in bins of the last horizon's risk, and the order of a site's own rows."""

    discloses = "noisy test counts in wide ranges of time and risk"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        horizons, intervals = len(schema.outcome.names), self.n_intervals
        return {
            "leaving": cells((self.n_models, self.n_bins, len(schema.classes), intervals)),
            # Pairs within an interval, divided by their rows. Of a failed and a censored row: all,
            # those where the failure is not later, and ties. Of two failed rows: all, and ties.
            "mixed pairs": cells((3, intervals)),
            "failed pairs": cells((2, intervals), 2),
            "rows": pooled(),
            "risks": pooled((self.n_models, horizons)),
            "bin rows": pooled((self.n_bins,)),
            "bin risks": pooled((self.n_bins, horizons)),
        }


class ConcordantPairs(_Timed, _Ranked):
    """Each row's part in the C-index, against the `shares` [model, bin, class, interval]."""

    discloses = "sums of test scores' ranks"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self._require("shares", self.n_models, self.n_bins, len(schema.classes), self.n_intervals)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = (self.n_models,)
        return {"rows": pooled(), **dict.fromkeys(("pairs", "excess", "squares"), pooled(shape))}


class _AtHorizons(_Timed):
    """At the outcome's horizons in `scored`, a row whose state is known has one of `weights`.

    Those are [horizon, interval]. An axis of length 2 holds controls [0] and cases [1].
    """

    scored: tuple[int, ...] = Field(min_length=1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_models, len(self.scored)

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(all(0 <= index < len(schema.outcome.names) for index in self.scored))
        weights = self._require("weights", len(self.scored), self.n_intervals)
        require(((weights > 0) & (weights <= 1)).all())


class HorizonMoments(_AtHorizons, _Ranked):
    """Placement values under `distributions` [model, horizon, side, edge], and squared errors."""

    discloses = "sums of test risks' ranks and errors at each horizon"

    n_fine: int = Field(ge=1, le=SCORE_BINS)  # bins for the decision curves

    def check(self, schema: Schema) -> None:
        super().check(schema)
        shares = self._require("distributions", *self.shape, 2, self.n_bins + 1)
        require((np.diff(shares, prepend=0, append=1) >= 0).all())

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        horizons = len(self.scored)
        return {
            "totals": pooled((horizons, 2)),
            "sums": pooled((*self.shape, 2)),
            "squares": pooled((*self.shape, 2)),
            "weights": pooled((horizons, 2)),  # and their squares
            "errors": pooled((*self.shape, 3)),  # w·e, w²·e and w²·e², of squared errors e
            "histograms": cells((horizons, 2, self.n_fine)),  # of the fused model
        }


class HorizonStep(_AtHorizons):
    """For a Newton step of the calibration slope. `windows` and `lines` are [model, horizon, 2],
    as in `CalibrationStep`.
    """

    discloses = "gradients of the calibration slope at each horizon"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self._require("lines", *self.shape, 2)
        require((np.diff(self._require("windows", *self.shape, 2)) > 0).all())

    @property
    def loss_bounds(self) -> Floats:
        return np.asarray(np.abs(self.arrays["lines"]).sum(axis=2) + 1)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            "loss": pooled(self.shape, self.loss_bounds),
            "gradient": pooled((*self.shape, 2)),
            "curvature": pooled((*self.shape, 3), 0.25),
            "scatter": pooled((*self.shape, 3)),  # of the rows' gradients
        }


class _OfErrors(OfOutcome):
    """`limits` [3, model] are for a row's error, prediction and value, the last two less the
    outcome's mean. Each is held within its limit, and summed in units of it.
    """

    def check(self, schema: Schema) -> None:
        super().check(schema)
        require(isinstance(schema.outcome, Continuous))
        require((self._require("limits", 3, self.n_models) > 0).all())


class CountBeyond(_OfErrors):
    discloses = "noisy counts of large test errors and values"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {"beyond": cells((3, self.n_models))}


class ErrorMoments(_OfErrors):
    discloses = "sums of test errors, predictions and values"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            **dict.fromkeys(("sums", "squares"), pooled((3, self.n_models))),
            **dict.fromkeys(("absolute", "products"), pooled((self.n_models,))),
            # The rows with anything of the fused model's beyond its limit, and its interval's.
            **dict.fromkeys(("rows", "held", "with interval", "covered", "width"), pooled()),
        }


class ErrorScatter(_OfErrors, _Ranked):
    """Squares of each row's part in the figures, about `centres` [5, model]; and errors by bin.

    The centres are the mean error, prediction and value, the mean squared error, and the slope of
    the error on the prediction. `ratios` [model] are the mean squared error over the variance.
    """

    discloses = "the scatter of test errors, and their sums in wide ranges of the prediction"

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self._require("centres", 5, self.n_models)
        self._require("ratios", self.n_models)

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return {
            # For the squared error, R² and the slope. So low a bound hides a lone far outlier.
            "scatter": pooled((3, self.n_models), MOST_SCATTER),
            "bin rows": cells((self.n_bins,)),
            "bin predictions": pooled((self.n_bins,)),
            "bin errors": cells((2, self.n_bins)),  # and their squares
        }
