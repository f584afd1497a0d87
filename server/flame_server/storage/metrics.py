"""The shape of metrics.json. Each member's summary and each analysis's result has its own key."""

from typing import Any, NotRequired, TypedDict

from flame_common.scoring.figures import Figures


class Decision(TypedDict):
    objective: str
    weights: dict[str, float]
    reason: str


class FusionRecord(TypedDict):
    weights: dict[str, float]
    reason: NotRequired[str]
    decision: NotRequired[Decision]


class LinearSummary(TypedDict):
    penalty: NotRequired[float]  # not under ε
    odds_ratios: list[dict[str, Any]]


class Inference(TypedDict):
    """The unpenalised regression. A row without figures has a `note` that says why."""

    odds_ratios: NotRequired[list[dict[str, Any]]]
    hazard_ratios: NotRequired[list[dict[str, Any]]]
    coefficients: NotRequired[list[dict[str, Any]]]
    by_site: bool
    patients: NotRequired[list[int]]  # of each class
    parameters: int
    withheld: str | None  # why there are no figures at all
    cautions: list[str]


class HeldOutFigures(Figures):
    names: tuple[str, ...]
    conversion: dict[str, float] | None


class Metrics(TypedDict):
    flame_version: str
    synthetic: bool
    pooled_rows: bool
    privacy: dict[str, Any]  # the study's settings
    target: str
    classes: tuple[str, ...]
    outcome: NotRequired[dict[str, Any]]  # a survival or continuous one, as in model.json
    features: list[str]
    sites: tuple[str, ...]
    rows: dict[str, tuple[int, ...]]
    # Each fold's `rows`. If there are any, `test` holds cross-validated figures for every row.
    fold_rows: NotRequired[tuple[dict[str, tuple[int, ...]], ...]]
    left_out: dict[str, str]
    warnings: tuple[str, ...]
    linear: LinearSummary | None
    fusion: FusionRecord
    refitted: bool  # whether the members went on to learn from the validation rows
    test: Figures | None
    importance: dict[str, float] | None
    inference: NotRequired[Inference | None]
    sites_alone: NotRequired[dict[str, dict[str, Any]]]  # each site's `Comparison`
    held_out: NotRequired[HeldOutFigures | None]
