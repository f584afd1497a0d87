"""Reading a time to an event, or a number, from a table. Such rows have a class as well."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.columns import positions
from flame_common.errors import FlameError
from flame_common.study.outcome import USUAL_EVENTS, OutcomeSettings
from flame_common.tables import to_numbers

MOST_NUMERIC_CLASSES = 12  # a target with more different numbers is continuous
ENDINGS = ("censored", "event", "competing")  # of a follow-up
_USUALLY_CENSORED = ("0", "no", "false", "censored")
# Under such a header 1 may well stand for no event, as in CDISC's CNSR.
_EITHER_WAY = re.compile(r"cnsr|censor|(?<![a-z])cens(?![a-z])|alive|living|surviv(ed|or)")
_LARGEST = 1e15


def strata(settings: OutcomeSettings) -> tuple[str, ...]:
    """The classes by which patients are counted and split, in a study of another kind."""
    if not settings.time:
        return ("measured",)
    return ENDINGS if settings.competing else ENDINGS[:2]


def has_many_numbers(labels: pd.Series) -> bool:
    """A few cells of text do not make classes of a measurement. They are reported instead."""
    numbers = to_numbers(labels.dropna().drop_duplicates())
    distinct = len(np.unique(numbers[~np.isnan(numbers)]))
    return distinct > max(MOST_NUMERIC_CLASSES, np.isnan(numbers).sum())


def read_numbers(column: pd.Series, source: str) -> NDArray[np.float64]:
    values = to_numbers(column)
    _require(
        np.abs(values) < _LARGEST,
        column,
        source,
        "A continuous target holds numbers. Correct the cell, list that text under `missing`, or "
        "set outcome.kind=classes.",
    )
    return values


def read_times(column: pd.Series, source: str) -> NDArray[np.float64]:
    times = to_numbers(column)
    _require(
        (times >= 0) & (times < _LARGEST),
        column,
        source,
        "A time is a number, from 0 up, counted from the start of follow-up. Correct the cell, or "
        "list that value under `missing`.",
    )
    return times


def read_flags(column: pd.Series, source: str) -> NDArray[np.bool_]:
    is_set = positions(column, (*USUAL_EVENTS, "y")) >= 0
    _require(
        is_set | (positions(column, (*_USUALLY_CENSORED, "n")) >= 0) | column.isna().to_numpy(),
        column,
        source,
        "It must hold 1, yes or true, or else 0, no, false or nothing. Recode it.",
    )
    return is_set


def read_strata(target: pd.Series, source: str, settings: OutcomeSettings) -> pd.Series:
    codes = _statuses(target, source, settings) if settings.time else np.zeros(len(target), np.intp)
    return pd.Series(pd.array(strata(settings), "str").take(codes), index=target.index)


def _statuses(column: pd.Series, source: str, settings: OutcomeSettings) -> NDArray[np.intp]:
    is_event = positions(column, settings.event or USUAL_EVENTS) >= 0
    is_competing = positions(column, settings.competing) >= 0
    if not settings.event:  # 1 and 2 often stand for censored and dead
        _require(
            is_event | is_competing | (positions(column, _USUALLY_CENSORED) >= 0),
            column,
            source,
            "Say which values are the event with outcome.event, and any competing ones with "
            "outcome.competing. All others then count as censored.",
        )
        if _EITHER_WAY.search(str(column.name).lower()):
            raise FlameError(
                f"By its name, '{column.name}' in {source} may mark the patients who had no event. "
                "Say which value is the event, as with outcome.event=[0] or outcome.event=[1]."
            )
    return np.asarray(is_event + 2 * is_competing, np.intp)


def _require(is_sound: NDArray[np.bool_], column: pd.Series, source: str, advice: str) -> None:
    if len(faults := np.flatnonzero(~is_sound)):
        cell = column.iloc[faults[0]]
        raise FlameError(
            f"'{column.name}' in {source} has '{f'{cell:g}' if isinstance(cell, float) else cell}' "
            f"in data row {column.index[faults[0]] + 1}. {advice}"
        )
