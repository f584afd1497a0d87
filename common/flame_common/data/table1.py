"""Table 1: what it holds, and how a journal prints it.

Every tuple of figures has one for each column, the overall one first. None is withheld.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import Field

from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.schema import LIMIT_MARGIN, Category, Feature, Number, Schema
from flame_common.study import Settings

QUARTILES = (0.25, 0.5, 0.75)
OVERALL, OTHER, BLANK, MISSING = "Overall", "Any other level", "Left blank", "Missing"
_NONE = "NA"
_TARGET_REACH = 8  # standard deviations, within which a continuous target is held
ByColumn = tuple[float | None, ...]


class Count(Settings):
    level: str
    patients: tuple[int | None, ...]  # a patchy column has none, and its gaps only overall
    percent: ByColumn
    smd: float | None = None


class Amount(Settings):
    mean: ByColumn
    sd: ByColumn
    q1: ByColumn
    median: ByColumn
    q3: ByColumn
    smd: float | None = None
    decimals: int = Field(ge=0, le=30)
    quartile_decimals: int = Field(ge=0, le=30)


class Characteristic(Settings):
    name: str
    amount: Amount | None = None
    levels: tuple[Count, ...] = ()  # in percent of the patients who have a value
    missing: Count | None = None
    is_patchy: bool = False


class Table1(Settings):
    columns: tuple[str, ...]
    patients: tuple[int, ...]
    min_patients: int
    characteristics: tuple[Characteristic, ...]
    notes: tuple[str, ...] = ()


def described(schema: Schema, target: str = "") -> list[Feature]:
    """Trends are no columns of the user's, and a number without limits has no bounded sum."""
    features = [
        feature
        for feature in schema.features
        if not schema.is_trend(feature) and (isinstance(feature, Category) or feature.limits)
    ]
    return [*features, *measured_outcome(schema, target)]


def measured_outcome(schema: Schema, target: str) -> list[Number]:
    """The follow-up time or the continuous `target`, as a number to describe. Classes have none."""
    outcome = schema.outcome
    if isinstance(outcome, Survival):
        name, limits = f"Follow-up ({outcome.time})", (0.0, (1 + LIMIT_MARGIN) * outcome.ends[-1])
        mean, scale = outcome.ends[-1] / 2, outcome.ends[-1] / 4
    elif isinstance(outcome, Continuous):
        name, mean, scale = target, outcome.mean, outcome.scale
        reach = _TARGET_REACH * scale
        low, high = np.clip([mean - reach, mean + reach], outcome.floor, outcome.ceiling).tolist()
        limits = low, high
    else:
        return []
    return [Number(name=name, median=mean, mean=mean, scale=scale, limits=limits)]


def two_values(number: Number) -> tuple[float, float] | None:
    """Those of a flag. Noise now and then keeps the model from seeing that 0 and 1 are all."""
    if number.is_two_valued:
        return number.limits
    low, high = number.reached or (0, 0)
    is_flag = math.isclose(low, 0, abs_tol=1e-9) and math.isclose(high, 1)
    return (0, 1) if is_flag and number.scale**2 > 0.95 * number.mean * (1 - number.mean) else None


def is_amount(feature: Feature) -> bool:
    return isinstance(feature, Number) and not two_values(feature)


def amounts(schema: Schema) -> list[Number]:
    return [f for f in described(schema) if isinstance(f, Number) and is_amount(f)]


def cells_of(feature: Feature) -> list[str]:
    """What a patient can be counted as. The last is always an empty cell."""
    if isinstance(feature, Category):
        return [*feature.levels, OTHER, BLANK if feature.mode is None else MISSING]
    if is_amount(feature):
        return ["Has a value", MISSING]
    return [*(f"{value:.12g}" for value in two_values(feature) or ()), MISSING]


def printed_levels(feature: Feature) -> range:
    """Positions among `cells_of`. A 0/1 flag needs only its ones, and a tick box has no gaps."""
    n_cells = len(cells_of(feature))
    if isinstance(feature, Category):
        return range(n_cells if feature.mode is None else n_cells - 1)
    return range(0) if is_amount(feature) else range(int(two_values(feature) == (0, 1)), 2)


def decimals_for(spread: float, *, is_whole: bool = False) -> int:
    """Enough to show a spread with two digits, or three if it starts with a 1.

    A mean of whole numbers gets one decimal at most, unless the spread would then have one digit.
    """
    decimals = min(max(1 - math.floor(math.log10(spread / 2)), 0), 30)
    return min(decimals, 1) if is_whole and spread >= 1 else decimals


class Line(NamedTuple):
    name: str
    level: str
    statistic: str
    cells: list[str]
    smd: str = ""


def lines(table: Table1) -> Iterator[Line]:
    yield Line("Patients", "", "n", [_printed(patients) for patients in table.patients])
    for each in table.characteristics:
        if each.amount:
            yield from _amount_lines(each.name, each.amount)
        for count in (*each.levels, *filter(None, [each.missing])):
            pairs = zip(count.patients, count.percent, strict=True)
            cells = [_count(*pair, table.min_patients) for pair in pairs]
            cells += [""] * (len(table.columns) - len(cells))
            statistic = "%" if each.is_patchy else "n (%)"
            yield Line(each.name, count.level, statistic, cells, _smd(count.smd))


def _amount_lines(name: str, amount: Amount) -> Iterator[Line]:
    means = (
        _filled("{} ({})", amount.decimals, *c) for c in zip(amount.mean, amount.sd, strict=True)
    )
    yield Line(name, "", "mean (SD)", list(means), _smd(amount.smd))
    quartiles = zip(amount.median, amount.q1, amount.q3, strict=True)
    medians = (_filled("{} ({} to {})", amount.quartile_decimals, *c) for c in quartiles)
    yield Line(name, "", "median (quartiles)", list(medians))


def _filled(form: str, decimals: int, *values: float | None) -> str:
    texts = [_NONE if value is None else _printed(value, decimals) for value in values]
    return _NONE if values[0] is None else form.format(*texts)


def _count(patients: int | None, percent: float | None, fewest: int) -> str:
    if patients is None:
        return f"<{fewest}" if percent is None else f"{percent:.0f}%"
    return _printed(patients) if percent is None else f"{_printed(patients)} ({percent:.1f}%)"


def _printed(value: float, decimals: int = 0) -> str:
    """Four digits take no separator, so a year reads as one."""
    separator = "," if abs(round(value, decimals)) >= 10_000 else ""
    return f"{value:z{separator}.{decimals}f}"


def _smd(value: float | None) -> str:
    return "" if value is None else f"{value:z.2f}"
