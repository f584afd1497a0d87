"""Explaining the fused model. Shapley values are linear, so the members' fuse as they do."""

import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.background import BACKGROUND_ROWS, background
from flame_common.data.manifest import Manifest
from flame_common.errors import FlameError
from flame_common.explanation import visits
from flame_common.explanation.result import Explanation
from flame_common.explanation.shapley import Floats, Game, Inputs, SamplingPlan, solver
from flame_common.members.registry import MEMBERS
from flame_common.system.parallel import in_threads
from flame_common.system.terminal import PASSING, log

MAX_EFFORT = 100
# Members share these seconds for a patient by their weights, each within these bounds on rows.
_SECONDS, _FEWEST_ROWS, _MOST_ROWS = 0.02, 512, 2048
_SURROGATE_SECONDS = 0.001
_ROWS_AT_ONCE, _PROGRESS_SECONDS = 16_000, 3


class Explainable(Protocol):
    """The part of `flame_common.model.Model` that an explanation needs."""

    manifest: Manifest

    def inputs(self, member: str, table: pd.DataFrame, source: str) -> Inputs: ...
    def from_inputs(self, member: str, inputs: Inputs) -> Floats: ...
    def fused_probabilities(self, table: pd.DataFrame, source: str) -> Floats: ...
    def decide(self, fused: Floats) -> NDArray[np.intp]: ...
    def seconds_a_row(self, member: str) -> float: ...


class Explainer:
    """`effort` multiplies the rows that are scored for each patient."""

    def __init__(self, model: Explainable, effort: float = 1) -> None:
        if not 0 < effort <= MAX_EFFORT:
            raise FlameError(
                f"The effort must be above 0 and at most {MAX_EFFORT}, not {effort:g}."
            )
        self._model, self._schema = model, model.manifest.inputs
        self._columns = self._schema.source_columns
        weights = model.manifest.weights
        self._costs = {member: model.seconds_a_row(member) for member in weights if weights[member]}
        self._plans: dict[str, SamplingPlan] = {}
        for member, cost in self._costs.items():
            rows = min(max(_SECONDS * weights[member] / cost, _FEWEST_ROWS), _MOST_ROWS)
            budget = round(effort * rows)
            self._plans[member] = SamplingPlan.within(budget, len(self._columns), BACKGROUND_ROWS)

    @property
    def seconds_a_patient(self) -> float:
        """Roughly, on one core."""
        return sum(self._plans[m].rows * c + _SURROGATE_SECONDS for m, c in self._costs.items())

    @property
    def seconds_to_start(self) -> float:
        return BACKGROUND_ROWS * len(self._columns) * sum(self._costs.values())

    def explain(self, table: pd.DataFrame, source: str, *, progress: bool = False) -> Explanation:
        model, schema, others = self._model, self._schema, background(self._schema)
        probabilities = model.fused_probabilities(table, source)
        values = np.zeros((len(table), len(self._columns), len(schema.classes)))
        for member in self._plans:
            done, shown = 0, time.monotonic()
            for part in self._member_values(member, table, source, others):
                values[done : done + len(part)] += model.manifest.weights[member] * part
                done += len(part)
                if progress and time.monotonic() > shown + _PROGRESS_SECONDS:
                    shown = time.monotonic()
                    log.info(f"Explaining the {member}: {done:,} of {len(table):,}", extra=PASSING)
        cells, changes = visits.cells_and_changes(schema, table, source)
        return Explanation(
            target=model.manifest.target,
            classes=schema.classes,
            cells=cells,
            changes=changes,
            base=model.fused_probabilities(others, "The background").mean(axis=0),
            values=values,
            probabilities=probabilities,
            predicted=model.decide(probabilities),
        )

    def _member_values(
        self, member: str, table: pd.DataFrame, source: str, others: pd.DataFrame
    ) -> Iterator[Floats]:
        model, schema, plan = self._model, self._schema, self._plans[member]
        with_visits = MEMBERS[member].reads_visits and bool(schema.visit_shape[0])
        owners = visits.owners(schema, with_visits=with_visits)

        def encode(rows: pd.DataFrame) -> Inputs:
            inputs = model.inputs(member, rows, source)
            return visits.latest_first(schema, inputs) if with_visits else inputs[:, : len(owners)]

        def predict(mixed: Inputs) -> Floats:
            inputs = visits.oldest_first(schema, mixed) if with_visits else mixed
            return model.from_inputs(member, inputs)

        game = Game(predict, encode(others), owners, len(self._columns))
        inputs, step = encode(table), max(1, _ROWS_AT_ONCE // plan.rows)
        batches = [inputs[start : start + step] for start in range(0, len(inputs), step)]
        return in_threads(solver(game, plan), batches)
