"""Explaining the fused model. Shapley values are linear, so the members' fuse as they do.

Recalibration is not linear, so the members of a recalibrated model are explained as one group.
"""

import math
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.background import BACKGROUND_ROWS, background
from flame_common.data.manifest import Manifest
from flame_common.errors import FlameError
from flame_common.explanation import visits
from flame_common.explanation.distillation import distilled
from flame_common.explanation.links import LINKS
from flame_common.explanation.result import Explanation
from flame_common.explanation.shapley import Floats, Game, Inputs, SamplingPlan, Solver, solver
from flame_common.members.registry import MEMBERS
from flame_common.system.parallel import in_threads
from flame_common.system.terminal import PASSING, log

MAX_EFFORT = 100
# Members share these seconds for a patient by their weights, each within these bounds on rows.
_SECONDS, _FEWEST_ROWS, _MOST_ROWS = 0.02, 512, 2048
_SURROGATE_SECONDS = 0.001
# A network that takes longer than this for a row may have a student, below this effort.
_SLOW_ROW_SECONDS, _EFFORT_WITHOUT_STUDENT = 1.5e-5, 4
# The network scores rows for its student for these seconds, up to this many.
_TEACHING_SECONDS, _MOST_TAUGHT = 10, 24_000
_LEARNING_SECONDS, _STUDENT_SECONDS = 5, 0.003  # once, and for each patient
_NEGLIGIBLE = 0.05  # a student's error, weighted, as a share of the fused predictions' deviation
_ROWS_AT_ONCE, _PROGRESS_SECONDS = 16_000, 3
_BACKGROUND = "The background"
Group = tuple[str, ...]  # members that are explained together


class Explainable(Protocol):
    """The part of `flame_common.model.Model` that an explanation needs."""

    manifest: Manifest

    def inputs(self, member: str, table: pd.DataFrame, source: str) -> Inputs: ...
    def from_inputs(self, member: str, inputs: Inputs) -> Floats: ...
    def fused_probabilities(self, table: pd.DataFrame, source: str) -> Floats: ...
    def fuse(self, by_member: Mapping[str, Floats]) -> Floats: ...
    def decide(self, fused: Floats) -> NDArray[np.intp]: ...
    def seconds_a_row(self, member: str) -> float: ...


class Explainer:
    """`effort` multiplies the rows that are scored for each patient.

    With `may_distil`, a slow network's student learns from all the patients of a long table. Their
    values' errors then depend on each other, so a sum that bounds one patient's part must not ask.
    """

    def __init__(self, model: Explainable, effort: float = 1, *, may_distil: bool = False) -> None:
        if not 0 < effort <= MAX_EFFORT:
            raise FlameError(
                f"The effort must be above 0 and at most {MAX_EFFORT}, not {effort:g}."
            )
        self._model, self._schema = model, model.manifest.inputs
        self._effort, self._may_distil = effort, may_distil and effort < _EFFORT_WITHOUT_STUDENT
        self._columns = self._schema.source_columns
        weights = model.manifest.weights
        self._costs = {member: model.seconds_a_row(member) for member in weights if weights[member]}
        groups: list[Group] = [(member,) for member in self._costs]
        if model.manifest.recalibration:
            groups = [tuple(self._costs)]
        self._plans: dict[Group, SamplingPlan] = {}
        for group in groups:
            rows = min(
                max(_SECONDS * self._weight(group) / self._cost(group), _FEWEST_ROWS), _MOST_ROWS
            )
            self._plans[group] = self._plan(rows)
        self._solvers: dict[Group, Solver] = {}

    def _plan(self, usual_rows: float) -> SamplingPlan:
        budget = round(self._effort * usual_rows)
        return SamplingPlan.within(budget, len(self._columns), BACKGROUND_ROWS)

    def _weight(self, group: Group) -> float:
        weights = self._model.manifest.weights
        return 1 if self._model.manifest.recalibration else sum(weights[m] for m in group)

    def _cost(self, group: Group) -> float:
        return sum(self._costs[member] for member in group)

    def seconds_for(self, patients: int) -> float:
        """Roughly, on one core."""
        return sum(
            min(self._seconds_alone(group, patients), self._seconds_by_student(group, patients))
            for group in self._plans
        )

    def _seconds_alone(self, group: Group, patients: int) -> float:
        return patients * (self._plans[group].rows * self._cost(group) + _SURROGATE_SECONDS)

    def _seconds_by_student(self, group: Group, patients: int) -> float:
        is_slow = "network" in group and self._costs["network"] > _SLOW_ROW_SECONDS
        if not (self._may_distil and is_slow):
            return math.inf
        scoring = (self._taught_rows(group) + patients) * self._cost(group)
        return scoring + _LEARNING_SECONDS + patients * self._effort * _STUDENT_SECONDS

    def _taught_rows(self, group: Group) -> int:
        return round(self._effort * min(_TEACHING_SECONDS / self._cost(group), _MOST_TAUGHT))

    @property
    def seconds_to_start(self) -> float:
        return BACKGROUND_ROWS * len(self._columns) * sum(self._costs.values())

    @cached_property
    def _background(self) -> pd.DataFrame:
        return background(self._schema)

    @cached_property
    def _base(self) -> Floats:
        return np.asarray(
            self._model.fused_probabilities(self._background, _BACKGROUND).mean(axis=0)
        )

    def prepare(self) -> None:
        """Do the work that all patients share, if it has not been done."""
        for group in self._plans:
            self._solver(group)

    def _solver(self, group: Group) -> Solver:
        if group not in self._solvers:
            self._solvers[group] = solver(self._game(group), self._plans[group])
        return self._solvers[group]

    def explain(self, table: pd.DataFrame, source: str, *, progress: bool = False) -> Explanation:
        model, schema = self._model, self._schema
        probabilities = model.fused_probabilities(table, source)
        values = np.zeros((len(table), len(self._columns), len(schema.outcome.names)))
        for group in self._plans:
            done, shown = 0, time.monotonic()
            for part in self._values(group, table, source, probabilities):
                values[done : done + len(part)] += self._weight(group) * part
                done += len(part)
                if progress and time.monotonic() > shown + _PROGRESS_SECONDS:
                    shown, name = time.monotonic(), " and ".join(group)
                    log.info(f"Explaining the {name}: {done:,} of {len(table):,}", extra=PASSING)
        cells, changes = visits.cells_and_changes(schema, table, source)
        if schema.scored and schema.is_conversion:
            values = np.concatenate([-values, values], axis=2)
        return Explanation(
            target=model.manifest.target,
            classes=schema.decided_classes or schema.outcome.names,
            cells=cells,
            changes=changes,
            base=schema.by_class(self._base[None])[0],
            values=values,
            probabilities=schema.by_class(probabilities),
            predicted=model.decide(probabilities),
            kind="classes" if schema.decided_classes else schema.outcome.kind,
        )

    def _values(
        self, group: Group, table: pd.DataFrame, source: str, fused: Floats
    ) -> Iterator[Floats]:
        inputs, plan, solve = self._encode(group, table, source), self._plans[group], None
        if self._seconds_by_student(group, len(inputs)) < self._seconds_alone(group, len(inputs)):
            rows, student_plan = self._taught_rows(group), self._plan(_MOST_ROWS)
            negligible = _NEGLIGIBLE * fused.std(axis=0) / self._weight(group)
            solve = distilled(self._game(group), inputs, rows, plan, student_plan, negligible)
            if not solve:
                log.info("No smaller network imitates this one well, so explaining takes longer.")
        step = max(1, _ROWS_AT_ONCE // plan.rows)
        batches = [inputs[start : start + step] for start in range(0, len(inputs), step)]
        return in_threads(solve or self._solver(group), batches)

    def _reads_visits(self, member: str) -> bool:
        return MEMBERS[member].reads_visits and bool(self._schema.visit_shape[0])

    def _encode(self, group: Group, table: pd.DataFrame, source: str) -> Inputs:
        """The members' inputs, side by side."""
        parts = []
        for member in group:
            inputs = self._model.inputs(member, table, source)
            if self._reads_visits(member):
                parts.append(visits.latest_first(self._schema, inputs))
            else:
                parts.append(inputs[:, : len(self._schema.input_names)])
        return np.hstack(parts)

    def _game(self, group: Group) -> Game:
        model, schema = self._model, self._schema
        owners = [visits.owners(schema, with_visits=self._reads_visits(m)) for m in group]
        ends = np.cumsum([len(own) for own in owners])

        def predict(mixed: Inputs) -> Floats:
            by_member = {}
            for member, part in zip(group, np.hsplit(mixed, ends[:-1]), strict=True):
                inputs = visits.oldest_first(schema, part) if self._reads_visits(member) else part
                by_member[member] = model.from_inputs(member, np.ascontiguousarray(inputs))
            return model.fuse(by_member) if model.manifest.recalibration else by_member[group[0]]

        others = self._encode(group, self._background, _BACKGROUND)
        link = LINKS[schema.outcome.kind]
        return Game(predict, others, np.concatenate(owners), len(self._columns), link)
