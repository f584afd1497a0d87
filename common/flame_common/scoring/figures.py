"""The shapes of a model's figures, as metrics.json holds them."""

from typing import NotRequired, TypedDict


class ClassFigures(TypedDict):
    precision: float
    recall: float | None  # None: no row is of the class
    f1: float
    roc_auc: float | None
    support: int


class ModelFigures(TypedDict):
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    weighted_f1: float
    precision: float
    recall: float
    kappa: float
    mcc: float
    roc_auc: float | None  # the mean over the classes that have one
    intervals: dict[str, list[float] | None]
    per_class: dict[str, ClassFigures]
    confusion: list[list[int]]


class CalibrationPoints(TypedDict):
    predicted: list[float]
    observed: list[float]
    rows: list[int]


class Curves(TypedDict):
    false_positive_rate: list[float]
    recall: list[float]
    precision: list[float]
    average_precision: float | None  # None: too few rows to show through the noise
    calibration: CalibrationPoints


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


class Figures(TypedDict):
    rows: int
    patients: int  # whom the intervals count
    sites: int
    models: dict[str, ModelFigures]  # each member, and "fused"
    curves: dict[str, Curves]  # of the fused model, by class
    cell_noise: float  # the standard deviation in each count behind curves and subgroups
    min_patients: int
    withheld_classes: list[str]  # whose AUC and curves would rest on fewer than `min_patients`
    mcnemar: NotRequired[dict[str, McNemar]]
    subgroups: NotRequired[dict[str, dict[str, GroupFigures | None]]]  # by column and group
    withheld_groups: NotRequired[dict[str, dict[str, str]]]  # why, by column and group
    lost_subgroups: NotRequired[bool]  # too few sites were left for them
