"""This hospital's exact column of Table 1, beside the federation's. It never leaves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from flame_client.site.patients import one_row_each, recorded
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.data.table1 import (
    OVERALL,
    QUARTILES,
    Amount,
    Characteristic,
    Count,
    Table1,
    cells_of,
    decimals_for,
    lines,
    printed_levels,
)
from flame_common.errors import FlameError


class Beside(NamedTuple):
    name: str
    level: str
    statistic: str
    own: str
    federation: str


class OwnTable(NamedTuple):
    lines: list[Beside]
    notes: tuple[str, ...]  # on the federation's column


class _Results(BaseModel):
    table1: Table1 | None = None


def own_table(session: Session, metrics: bytes | None) -> OwnTable | None:
    """None if the study's results have no Table 1."""
    try:
        shared = _Results.model_validate_json(metrics or "{}").table1
    except ValidationError:
        raise FlameError("The study's metrics.json is damaged.") from None
    if not shared:
        return None
    rows = one_row_each(session).rows
    own = Table1(
        columns=(OVERALL,),
        patients=(len(rows.labels),),
        min_patients=0,
        characteristics=tuple(_exact(rows, {each.name: each for each in shared.characteristics})),
    )
    theirs = {(ln.name, ln.level or ln.statistic): ln.cells[0] for ln in lines(shared)}
    besides = []
    for name, level, statistic, (cell,), _ in lines(own):
        federation = theirs.get((name, level or statistic))
        if federation or cell.split()[0] != "0":
            besides.append(Beside(name, level, statistic, cell, federation or "too few to count"))
    return OwnTable(besides, shared.notes)


def _exact(rows: Rows, shared: dict[str, Characteristic]) -> Iterator[Characteristic]:
    for feature, cells, values in recorded(rows):
        names, printed = cells_of(feature), printed_levels(feature)
        counts, everyone = np.bincount(cells, minlength=len(names)).tolist(), len(cells)
        gaps = None if len(names) - 1 in printed else counts[-1]
        like = shared[feature.name].amount if feature.name in shared else None
        yield Characteristic(
            name=feature.name,
            amount=None if values is None else _amount(values[~np.isnan(values)], like),
            levels=tuple(_count(names[at], counts[at], everyone - (gaps or 0)) for at in printed),
            missing=None if gaps is None else _count(names[-1], gaps, everyone),
        )


def _count(level: str, patients: int, among: int) -> Count:
    return Count(
        level=level, patients=(patients,), percent=(100 * patients / among if among else None,)
    )


def _amount(values: NDArray[np.float64], like: Amount | None) -> Amount:
    """With the decimals of the federation's figures."""
    mean = sd = q1 = median = q3 = None
    if len(values) > 1:
        mean, sd = float(values.mean()), float(values.std(ddof=1))
        q1, median, q3 = np.quantile(values, QUARTILES, method="inverted_cdf").tolist()
    decimals = like.decimals if like else decimals_for(sd or 1)
    return Amount(
        mean=(mean,),
        sd=(sd,),
        q1=(q1,),
        median=(median,),
        q3=(q3,),
        decimals=decimals,
        quartile_decimals=like.quartile_decimals if like else decimals,
    )
