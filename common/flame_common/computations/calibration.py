"""Requests about how well a finished model's risks agree with what happened.

An axis of length 2 named `side` holds the rows of other classes [0] and a class's own rows [1].
"""

from collections.abc import Mapping

import numpy as np

from flame_common.computations.evaluation import ByClass
from flame_common.data.schema import Schema
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import require, require_shape
from flame_common.protocol.sums import Summand, pooled

MAX_LOG_ODDS = 10.0  # a risk counts down to 1 in 22,000


class RiskMoments(ByClass):
    """Sums of squared errors, and of each class's risks and log-odds."""

    discloses = "sums of test risks and of their errors"

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        # A row's error is half its squared distance from its class, so it is at most 1.
        overall = {"rows": pooled(), "errors": pooled((self.n_models, 2))}  # and their squares
        return {**overall, **super().summands(schema)}

    def of_class(self, index: int) -> Mapping[str, Summand]:
        return {
            "totals": pooled((2,)),
            "risks": pooled((self.n_models, 2)),  # by side
            "squared risks": pooled((self.n_models,)),
            "log odds": pooled((self.n_models, 2), MAX_LOG_ODDS),  # by side
            "squared log odds": pooled((self.n_models,), MAX_LOG_ODDS**2),
        }


class CalibrationStep(ByClass):
    """For a Newton step of two logistic regressions of a class on its log-odds.

    The line has an intercept and a slope. The shift has only an intercept, with a slope of 1.
    """

    discloses = "gradients of the calibration slope and intercept"

    def windows(self, index: int) -> Floats:
        """[model, 2]: the log-odds that the line reads as −1 and as 1, and holds others within."""
        return self.arrays[f"windows {index}"]

    def lines(self, index: int) -> Floats:
        """[model, 2]: the intercept and the slope, on the window's scale."""
        return self.arrays[f"lines {index}"]

    def shifts(self, index: int) -> Floats:
        """[model, 1]"""
        return self.arrays[f"shifts {index}"]

    def check(self, schema: Schema) -> None:
        super().check(schema)
        for index in self.ranked:
            arrays = self.windows(index), self.lines(index), self.shifts(index)
            for values, width in zip(arrays, (2, 2, 1), strict=True):
                require_shape(values, "f", self.n_models, width)
                require(np.isfinite(values).all())
            require((np.diff(self.windows(index)) > 0).all())

    def of_class(self, index: int) -> Mapping[str, Summand]:
        n = self.n_models
        return {
            "line loss": pooled((n,), np.abs(self.lines(index)).sum(axis=1) + 1),
            "line gradient": pooled((n, 2)),
            "line curvature": pooled((n, 3), 0.25),  # by the power of the input
            "shift loss": pooled((n,), np.abs(self.shifts(index)[:, 0]) + MAX_LOG_ODDS + 1),
            "shift gradient": pooled((n, 1)),
            "shift curvature": pooled((n, 1), 0.25),
        }
