"""The shapes of a model's figures, as metrics.json holds them."""

from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike


def rounded(values: ArrayLike) -> list[float]:
    """The points of a stored curve."""
    return [round(value, 5) for value in np.asarray(values, float).tolist()]


class RiskFigures(TypedDict):
    """Of one class against the rest. None: undefined, withheld, or not covered by ε."""

    sensitivity: float | None
    specificity: float | None
    ppv: float | None
    npv: float | None
    mean_risk: float | None
    observed_expected: float | None
    calibration_intercept: float | None
    calibration_slope: float | None
    intervals: dict[str, list[float] | None]  # by figure


class ClassFigures(TypedDict):
    precision: float
    recall: float | None  # None: no row is of the class
    f1: float
    roc_auc: float | None
    support: int


class ModelFigures(RiskFigures):
    """Its `RiskFigures` are those of the `risk_class`."""

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    weighted_f1: float
    precision: float
    recall: float
    kappa: float
    mcc: float
    roc_auc: float | None  # the mean over the classes that have one
    brier: float | None
    per_class: dict[str, ClassFigures]
    risks: dict[str, RiskFigures]  # by class
    confusion: list[list[int]]


class CalibrationPoints(TypedDict):
    predicted: list[float]
    observed: list[float]
    low: list[float]  # the 95% interval of `observed`
    high: list[float]
    rows: list[int]


class DecisionCurve(TypedDict):
    """Treating nobody has a net benefit of 0."""

    thresholds: list[float]
    net_benefit: list[float]
    low: list[float]  # its 95% interval
    high: list[float]
    treat_all: list[float]


class Curves(TypedDict):
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]
    average_precision: float | None  # None: too few rows to show through the noise
    calibration: CalibrationPoints
    decision: NotRequired[DecisionCurve]  # not under ε


class McNemar(TypedDict):
    only_fused: int
    only_member: int
    p: float


class GroupFigures(TypedDict):
    rows: int
    accuracy: float
    accuracy_interval: list[float]
    macro_f1: float
    confusion: list[list[int]]


class Figure(TypedDict):
    value: float
    interval: list[float]


class Spread(TypedDict):
    """Of a figure between hospitals, by random effects."""

    tau: float  # the standard deviation of their true figures; for O/E, of the logarithms
    i_squared: float
    interval: list[float]  # of the mean over all hospitals like these
    prediction: list[float]  # of the figure at one more hospital


class AcrossHospitals(TypedDict):
    sites: int  # that have enough patients for the figure
    mean: Figure | None  # its interval is for these very hospitals
    spread: Spread | None
    withheld: str | None  # why either is missing


class Hospitals(TypedDict):
    figures: dict[str, AcrossHospitals]  # roc_auc, observed_expected and calibration_slope
    released: dict[str, dict[str, Figure]]  # by site and figure, where the site's policy allows
    withheld: str | None  # why there are no figures at all
    are_dealt: bool  # a simulation's sites, drawn from one table


class HeadlineAuc(Figure):
    within_hospitals: bool  # else over the pooled rows


class Figures(TypedDict):
    rows: int
    patients: int  # whom the intervals count
    sites: int
    event: str | None  # of two classes
    risk_class: str | None  # the event; of more classes, the rarest that is not withheld
    models: dict[str, ModelFigures]  # each member, and "fused"
    curves: dict[str, Curves]  # of the fused model, by class
    cell_noise: float  # the standard deviation in each count behind curves and subgroups
    min_patients: int
    withheld_classes: list[str]  # whose AUC and curves would rest on fewer than `min_patients`
    hospitals: NotRequired[Hospitals]  # with two sites or more
    headline_auc: NotRequired[HeadlineAuc | None]  # the one to quote
    mcnemar: NotRequired[dict[str, McNemar]]
    subgroups: NotRequired[dict[str, dict[str, GroupFigures | None]]]  # by column and group
    withheld_groups: NotRequired[dict[str, dict[str, str]]]  # why, by column and group
    lost_subgroups: NotRequired[bool]  # too few sites were left for them
