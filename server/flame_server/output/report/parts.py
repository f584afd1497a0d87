"""What a kind of outcome gives the report. Nothing else in the report knows the kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flame_server.output.charts.drawing import Chart
from flame_server.output.report.equation import Equation
from flame_server.storage.record import Json


class Tile(NamedTuple):
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Opening:
    headline: str
    points: dict[str, str]  # a few sentences on each topic
    tiles: Sequence[Tile] = ()
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class OutcomeMethods:
    """Whole sentences for the methods, but for `regression`."""

    outcome: str
    regression: str  # what the linear member is, such as "logistic regression"
    output: str  # what the model gives, and how any threshold was chosen
    measures: str  # of performance; empty if nothing was scored


class Events(NamedTuple):
    """What limits how many parameters the patients can support."""

    number: int
    of: str  # such as: patients with “death = yes”
    equations: int = 1  # each has a parameter for every term
    unit: str = "events"


@dataclass(frozen=True)
class OutcomeParts:
    metrics: Json  # as the templates see them
    question: str  # follows "Predicting"
    opening: Opening
    methods: OutcomeMethods
    events: Events
    equation: Equation | None
    # It has the macros `effects`, `performance` and `hospitals`, which see `values` and `charts`.
    template: str
    values: Json = field(default_factory=dict)
    charts: Json = field(default_factory=dict)
    limitations: Sequence[str] = ()
    omissions: dict[str, str] = field(default_factory=dict)  # why each missing part is missing
