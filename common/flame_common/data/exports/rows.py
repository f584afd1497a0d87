"""A long export's rows, each with what was known of its patient by then, and nothing later."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from flame_common.data.exports.layout import Layout, is_checkbox, layout_of
from flame_common.data.exports.order import RowOrder
from flame_common.data.histories.times import read_times, with_date_order
from flame_common.data.histories.visits import Indices, Mask
from flame_common.study import CohortSettings
from flame_common.system.terminal import some
from flame_common.tables import Reading, clean_frame, find_column, find_columns

_TICKS = {"Unchecked": "0", "Checked": "1"}
_SAVED_FORM = (1, 2, "1", "2", "Unverified", "Complete")


def read_export(
    rows: pd.DataFrame, settings: CohortSettings
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The same rows in the same order, filled in, and phrases that say what was done."""
    layout = layout_of(rows.columns)
    notes = [f"an export of {layout.system}"] if layout.system else []
    if layout.system == "REDCap":
        as_text = find_columns(rows.columns, [settings.target, *settings.categorical])
        rows = _with_ticks(rows, as_text, settings.reading.again)
    if not layout.record or rows.empty:
        return rows, tuple(notes)
    if (box := find_column(rows.columns, settings.target)) and is_checkbox(box):
        rows, said = _without_unasked(rows, layout, box, settings)
        notes += said
    order = RowOrder.of(rows, layout, find_column(rows.columns, settings.site_column or ""))
    if not settings.visits.time:
        filled = _carried_forward(
            rows, layout, order, find_columns(rows.columns, [settings.target])
        )
        notes += _on_carrying(rows, filled, settings.target)
    elif time := find_column(rows.columns, settings.visits.time):
        filled = _into_dated_rows(rows, layout, order, time, settings)
        notes += _on_dating(rows, filled, settings.target)
    else:
        filled = rows
    return filled, tuple(notes)


def _with_ticks(rows: pd.DataFrame, as_text: Collection[str], reading: Reading) -> pd.DataFrame:
    """A labelled export's boxes become the 0 and 1 of a raw one."""
    boxes = [name for name in rows.columns if is_checkbox(name) and name not in as_text]
    texts = rows[boxes].select_dtypes(exclude="number")
    ticks = clean_frame(texts.replace(_TICKS), reading=reading).frame.set_index(rows.index)
    return _with(rows, {name: ticks[name] for name in ticks.columns})


def _without_unasked(
    rows: pd.DataFrame, layout: Layout, box: str, settings: CohortSettings
) -> tuple[pd.DataFrame, list[str]]:
    """An outcome's box in a form that nobody filled in is no label, unless `blank` makes it one."""
    is_answered = next(has_value for _, name, has_value in _fields(rows, layout) if name == box)
    n_unasked = rows[box].count() - is_answered.sum()
    if not n_unasked or find_column(list(settings.blank), box):
        return rows, []
    note = f"{n_unasked:,} rows have no label, as the form of '{box}' is empty and incomplete"
    return _with(rows, {box: rows[box].where(is_answered)}), [note]


def _carried_forward(
    rows: pd.DataFrame, layout: Layout, order: RowOrder, outcomes: Collection[str]
) -> pd.DataFrame:
    """An empty cell takes the patient's latest value so far."""
    filled = {}
    for form, name, has_value in _fields(rows, layout):
        if name not in outcomes and not has_value.all():
            filled[name] = _taken(rows[name], order.sources(has_value, ~has_value, form))
    return _with(rows, filled)


def _into_dated_rows(
    rows: pd.DataFrame, layout: Layout, order: RowOrder, time: str, settings: CohortSettings
) -> pd.DataFrame:
    """Undated fixed fields join the first visit after them, and an undated outcome the last before.

    Nothing else is carried, since a repeated value would flatten the patient's trend.
    """
    is_dated = rows[time].notna().to_numpy()
    is_fixed = np.empty(len(rows), bool)
    is_fixed[order.rows] = order.instruments < 0
    # A plain table of visits has no row of fixed fields: an undated row is a visit like any other.
    is_fixed &= ~is_dated & bool(layout.bookkeeping)
    is_first = _first_dated(rows[time], order, settings)
    conversion = settings.conversion
    is_staged = conversion.years and not conversion.event_time  # then each label needs its own date
    named = [*conversion.outcome_columns, *([] if is_staged else [settings.target])]
    outcomes, filled = find_columns(rows.columns, named), {}
    for form, name, has_value in _fields(rows, layout):
        column = rows[name].where(has_value) if is_checkbox(name) else rows[name]
        if name in outcomes:
            sources = _last_dated(order, has_value & is_fixed, is_dated, has_value)
        else:
            sources = order.sources(has_value & is_fixed, is_first & ~has_value, form)
        filled[name] = _taken(column, sources)
    filled.pop(time, None)
    return _with(rows, filled)


def _first_dated(times: pd.Series, order: RowOrder, settings: CohortSettings) -> Mask:
    """Each patient's earliest visit, which need not be the first that was entered."""
    clock = settings.visits
    if not settings.isolates_patients:
        clock = with_date_order(clock, [times])
    years = pd.Series(read_times(times, clock).years[order.rows])
    is_first = np.empty(len(times), bool)
    is_first[order.rows] = years == years.groupby(order.patients).transform("min")
    return is_first


def _last_dated(order: RowOrder, gives: Mask, is_dated: Mask, has_value: Mask) -> Indices:
    """Sources by which each giver's cell reaches the last dated row up to its event's end."""
    at = np.arange(len(order.rows))
    dated, givers = is_dated[order.rows], np.flatnonzero(gives[order.rows])
    ends = np.searchsorted(order.events, order.events[givers], side="right") - 1
    takers = np.maximum.accumulate(np.where(dated, at, -1))[ends]
    is_own = (takers >= 0) & (order.patients[takers] == order.patients[givers])
    sources = at.copy()
    sources[order.rows[takers[is_own]]] = order.rows[givers[is_own]]
    return np.where(has_value, at, sources)


def _fields(rows: pd.DataFrame, layout: Layout) -> Iterable[tuple[int, str, Mask]]:
    """Each column of patients' data, with the number of its form and the rows that answer it."""
    own = {*layout.bookkeeping, layout.record, layout.event}
    forms = np.cumsum(rows.columns.isin(layout.statuses))
    for form in np.unique(forms):
        names = [name for name in rows.columns[forms == form] if name not in own]
        boxes = list(filter(is_checkbox, names)) if form < len(layout.statuses) else []
        is_used = np.ones(len(rows), bool)
        if boxes:
            # REDCap exports 0 for the boxes of a form that nobody opened.
            answers = rows[names].notna()
            answers[boxes] &= ~rows[boxes].isin([0, "0", "Unchecked"])
            is_saved = rows[layout.statuses[form]].isin(_SAVED_FORM)
            is_used = (answers.any(axis=1) | is_saved).to_numpy()
        for name in names:
            yield int(form), name, rows[name].notna().to_numpy() & is_used


def _taken(column: pd.Series, sources: Indices) -> pd.Series:
    return column.iloc[sources].set_axis(column.index)


def _with(rows: pd.DataFrame, changed: dict[str, pd.Series]) -> pd.DataFrame:
    if not changed:
        return rows
    return pd.DataFrame({name: changed.get(name, rows[name]) for name in rows.columns})


def _on_carrying(rows: pd.DataFrame, filled: pd.DataFrame, target: str) -> list[str]:
    notes = []
    if carried := list(rows.columns[filled.count() > rows.count()]):
        notes.append(f"carried forward to each patient's later rows: {some(carried)}")
    if (name := find_column(rows.columns, target)) and rows[name].count():
        is_lost = (filled[rows[name].notna()].count() == 0) & (rows.count() > 0)
        own = layout_of(rows.columns).bookkeeping
        if lost := [name for name in rows.columns[is_lost] if name not in own]:
            notes.append(f"not known to precede the outcome (see visits.time): {some(lost)}")
    return notes


def _on_dating(rows: pd.DataFrame, filled: pd.DataFrame, target: str) -> list[str]:
    moved = list(rows.columns[filled.count() > rows.count()])
    notes = [f"taken from undated rows: {some(moved)}"] if moved else []
    if name := find_column(moved, target):
        notes.append(f"'{name}' has no date, so the visits of its event are taken to precede it")
    return notes
