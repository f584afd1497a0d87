"""The shapes of a survival or continuous model's figures, as metrics.json holds them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NotRequired, TypedDict

from flame_common.numerics.metrics import Floats
from flame_common.scoring.figures import CalibrationPoints, DecisionCurve, HeadlineAuc, Hospitals
from flame_common.scoring.uncertainty import Estimate

OF_A_HORIZON = ("roc_auc", "brier", "observed_expected", "calibration_slope")
OF_A_NUMBER = ("rmse", "mae", "r2", "calibration_intercept", "calibration_slope", "coverage")


class Sample(NamedTuple):
    """The rows that are scored, and what hides them."""

    totals: Floats  # their weight in the noisy sums, by class
    patients: int
    cell_noise: float
    pooled_noise: float
    min_patients: int

    @property
    def rows_a_patient(self) -> float:
        return max(float(self.totals.sum()) / self.patients, 1)

    @property
    def fewest(self) -> float:
        """A noisy count of rows that passes this shows `min_patients` patients."""
        return (self.min_patients - 0.5) * (self.rows_a_patient if self.cell_noise else 1)


class Curves(TypedDict):
    calibration: CalibrationPoints
    decision: NotRequired[DecisionCurve]  # at a horizon


class Incidence(TypedDict):
    """The chance of the event by each of `times`, in all rows or a group of them."""

    risks: list[float]  # the range of their predicted risks at the last horizon
    times: list[float]
    observed: list[float]
    low: list[float]
    high: list[float]
    at_risk: list[int | None]  # at the `times` of all rows' curve; None: too few to give


class OutcomeFigures(TypedDict):
    kind: str
    rows: int
    patients: int  # whom the intervals count
    sites: int
    # Each member and "fused". A figure may be None, and has its interval under `intervals`.
    # Survival: `c_index`; `by_horizon`, with `mean_risk` and those OF_A_HORIZON; and the same
    # once more for the main `horizon`. Continuous: those OF_A_NUMBER, and `width`.
    models: dict[str, dict[str, Any]]
    curves: dict[str, Curves]  # of the fused model, by horizon or under "prediction"
    cell_noise: float
    min_patients: int
    withheld: str | None  # why there are no figures
    events: NotRequired[int]  # patients, over all follow-up
    competing: NotRequired[int | None]
    horizon: NotRequired[str | None]  # the last that has figures
    observed: NotRequired[dict[str, dict[str, Any]]]  # by horizon: `value`, `interval`, `at_risk`
    withheld_horizons: NotRequired[dict[str, str]]
    incidence: NotRequired[dict[str, Incidence]]  # "all", and groups of risk
    deviation: NotRequired[float]  # of a continuous target, in these rows
    is_clipped: NotRequired[bool]  # a few far outliers count only up to a limit
    hospitals: NotRequired[Hospitals]  # of a survival model, with `c_index` for `roc_auc`
    headline_auc: NotRequired[HeadlineAuc | None]  # the C-index to quote


def stored(estimates: Mapping[str, Estimate | None]) -> dict[str, Any]:
    return {
        **{name: float(each.value) if each else None for name, each in estimates.items()},
        "intervals": {
            name: [float(end) for end in each.interval] if each else None
            for name, each in estimates.items()
        },
    }
