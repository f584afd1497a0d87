"""Answering requests with the model's own code, one call at a time.

A call costs about as much for a hundred rows as for one, so requests that arrive while the model
is busy share the next call.
"""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
from starlette.concurrency import run_in_threadpool

from flame_common.data.eligibility import with_eligibility
from flame_common.data.row_warnings import row_warnings, unusable_columns
from flame_common.errors import FlameError
from flame_common.explanation import Explainer, Explanation
from flame_common.model import Model
from flame_common.system.terminal import some
from flame_common.tables.numerals import is_number
from flame_server.output.calculator.records import Records, TooLargeError
from flame_server.output.predictions import predictions

_MOST_EXPLAINED = 100
_SOURCE = "the request"
# How "1,234" or "<5" is read depends on the cells around it.
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)


@dataclass(frozen=True)
class Answer:
    rows: list[dict[str, Any]]  # each with its warnings
    explanation: Explanation | None = None

    def as_in_file(self) -> list[dict[str, Any]]:
        """A predictions file has a column of warnings only if there are any."""
        if any(row["warnings"] for row in self.rows):
            return self.rows
        return [{key: row[key] for key in row if key != "warnings"} for row in self.rows]


class _ReadOnlyTable(pd.DataFrame):
    """Each member and the warnings read every column, and with few rows pandas spends most of a
    call in making them. So a column is made once.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        super().__init__(table)  # type: ignore[call-arg]
        vars(self)["_made"] = dict(table.items())  # pandas takes an attribute for a column

    def __getitem__(self, key: Any) -> Any:
        return self._made[key] if isinstance(key, str) else super().__getitem__(key)


@dataclass(eq=False)
class _Waiting:
    records: Records
    answer: Answer | None = None


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model, self._explainer = model, Explainer(model)
        self._turn = asyncio.Lock()
        self._waiting: list[_Waiting] = []
        # This finds a damaged file now, and spares the first patient the wait for imports.
        self._explainer.prepare()

    async def answer(self, records: Records, reasons: int = 0, *, force: bool = False) -> Answer:
        if not records.rows:
            return Answer([])
        mine = _Waiting(records)
        if not reasons and self._can_share(records):
            self._waiting.append(mine)
        async with self._turn:
            if mine in self._waiting:
                batch = [w for w in self._waiting if w.records.columns == records.columns]
                self._waiting = [w for w in self._waiting if w.records.columns != records.columns]
                if len(batch) > 1:
                    await run_in_threadpool(self._together, batch)
            return mine.answer or await run_in_threadpool(self._alone, records, reasons, force)

    def _can_share(self, records: Records) -> bool:
        """Whether no other request's rows can change the answer, nor these rows another's."""
        if self._model.manifest.inputs.history or len(records.rows) > 1:
            return False
        texts = (cell.strip() for cell in records.rows[0] if isinstance(cell, str))
        return all(_PLAIN_NUMBER.fullmatch(text) or not is_number(text) for text in texts)

    def _together(self, batch: list[_Waiting]) -> None:
        joined = Records(batch[0].records.columns, [each.records.rows[0] for each in batch])
        # The error may quote one request's cell, so each request then runs alone.
        with suppress(FlameError):
            for each, row in zip(batch, self._alone(joined, 0, force=True).rows, strict=True):
                each.answer = Answer([row])

    def _alone(self, records: Records, reasons: int, force: bool) -> Answer:
        model = self._model
        table = _ReadOnlyTable(model.table_of(records.frame(), _SOURCE))
        if reasons and len(table) > _MOST_EXPLAINED:
            raise TooLargeError(f"With reasons, send {_MOST_EXPLAINED} patients at most.")
        is_checked = len(table) > 1 and not force  # one row says nothing of a whole column
        if is_checked and (faults := unusable_columns(model.manifest.inputs, table, _SOURCE)):
            raise FlameError(
                f"In {_SOURCE}, {some(faults)}. "
                "Correct it, or add ?force=true to predict all the same."
            )
        explanation = self._explainer.explain(table, _SOURCE) if reasons else None
        found = predictions(model, table, _SOURCE, explanation, reasons)
        warnings = row_warnings(model.manifest.inputs, table, _SOURCE)
        texts = with_eligibility(warnings, model.manifest, table, _SOURCE).texts
        names, cells = [*found.columns, "warnings"], found.to_numpy(object, na_value=None).tolist()  # type: ignore[arg-type]
        rows = [
            dict(zip(names, [*own, text], strict=True))
            for own, text in zip(cells, texts, strict=True)
        ]
        return Answer(rows, explanation)
