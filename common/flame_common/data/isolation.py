"""Whether a table is read under `privacy.epsilon` as it would be without it.

There nothing is inferred from the cells and no cell is an error, so a misreading would be silent.
Only someone who holds the file may check: a site that refused would tell of its cells.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from flame_common.data.cohort import Cohort
from flame_common.data.columns import NEVER_FEATURES, Kind
from flame_common.data.mapping import SiteMapping
from flame_common.data.patient_key import UncertainKeyError
from flame_common.data.sentinels import check_sentinels
from flame_common.errors import FlameError
from flame_common.study import Privacy
from flame_common.study.file import update
from flame_common.tables import find_column, find_columns, to_numbers, value_key
from flame_common.tables.arrays import cell_text
from flame_common.tables.numerals import Mask, is_number

_WHY = "Under privacy.epsilon one row cannot show how another is read"


def check_isolation(
    cohort: Cohort,
    path: Path,
    mapping: SiteMapping | None = None,
    is_withheld: Callable[[str], bool] = lambda name: False,
) -> None:
    """Raise, with the key that settles it, where `cohort` differs from the ordinary reading."""
    if not cohort.settings.isolates_patients:
        return
    ordinary = Cohort.read(path, update(cohort.settings, privacy=Privacy()), mapping)
    if ordinary.outcome_kind != "classes":
        raise FlameError(
            f"'{cohort.settings.target}' holds many different numbers, and privacy.epsilon covers "
            "only classes. Drop it, or set outcome.kind=classes if those are codes."
        )
    _check_key(cohort, ordinary)
    ordinary.check(stray_text=bool(ordinary.histories))
    check_sentinels(ordinary, cohort.settings.real_values, is_withheld)
    if difference := next(_differences(cohort, ordinary), None):
        raise FlameError(f"{_WHY}. {difference}")


def _check_key(cohort: Cohort, ordinary: Cohort) -> None:
    key, source = ordinary.key, cohort.source
    if key.is_merged:
        raise FlameError(
            f"'{key.name}' in {source} seems to be given in each patient's first row only. "
            "Under privacy.epsilon one row cannot show whose another is. Fill it down."
        )
    if key.is_found or key.doubt:
        raise UncertainKeyError(source, key.doubt or str(key.name))
    is_regrouped = not np.array_equal(cohort.patients, ordinary.patients)
    # `id: none` is overridden on purpose, and rows that are copies are not told apart.
    is_meant = cohort.settings.rows_are_patients and cohort.patients.max() > 1
    if is_regrouped and key.name and not cohort.key.name:
        raise UncertainKeyError(source, key.name)
    if is_regrouped and not is_meant and cohort.key.name not in (key.name, None):
        remedy = f"Rename '{key.name}' to patient_id and give --id patient_id" if key.name else ""
        raise FlameError(
            f"Under privacy.epsilon the header alone says which column of {source} identifies "
            f"patients, and it points to '{cohort.key.name}', against what the rows show. "
            f"{remedy or 'Rename or remove that column'}."
        )


def _differences(cohort: Cohort, ordinary: Cohort) -> Iterator[str]:
    source, settings = cohort.source, cohort.settings
    if ordinary.settings.visits != settings.visits:
        yield f"Set visits.date_order={ordinary.settings.visits.date_order}."
    rows, usual = _labelled_rows(cohort), _labelled_rows(ordinary)
    unused = {name for name, kind in ordinary.kinds.items() if kind in NEVER_FEATURES}
    roles = [settings.target, settings.split.column or "", *settings.history_columns]
    used = find_columns(usual.columns, [*cohort.kinds, *roles, *settings.rule_columns])
    used |= ordinary.kinds.keys() - unused
    if len(rows) != len(usual):
        yield (
            f"So {source} has {len(rows):,} rows to learn from, and not {len(usual):,}. Remove any "
            "titles, units, totals and footnotes, so that it holds a header and patients only."
        )
    for name in (name for name in usual.columns if name in used):
        if not (found := find_column(rows.columns, name)):
            yield (
                f"So {source} lacks the column '{name}'. Give it that name in the first row, and "
                "save the file in UTF-8 or set `encoding`."
            )
        elif (differs := _differing(rows[found], usual[name])).any():
            at = int(differs.argmax())
            cell, other = (cell_text(column.iloc[at]) for column in (rows[found], usual[name]))
            yield (
                f"So '{name}' in data row {usual.index[at] + 1} of {source} is read as '{cell}', "
                f"and not as '{other}'. {_remedy(cell, other)}"
            )
        elif ordinary.kinds.get(name) is Kind.CODES and _passes_for_numbers(usual[name]):
            yield (
                f"So the codes in '{name}' of {source} would pass for measurements. List the "
                "column under `categorical`, or its words under `missing`."
            )


def _labelled_rows(cohort: Cohort) -> pd.DataFrame:
    """In the file's order and before any rule, which a misread cell could meet or fail."""
    if cohort.histories:
        return cohort.histories.everyone.frame.sort_index()
    assert cohort.screening
    return cohort.screening.rows[cohort.screening.labelled]


def _differing(column: pd.Series, usual: pd.Series) -> Mask:
    numbers, usual_numbers = to_numbers(column), to_numbers(usual)
    differs = ~np.isclose(numbers, usual_numbers, rtol=1e-12, atol=0, equal_nan=True)
    if usual.dtype == np.float64:
        return differs
    keys, usual_keys = (
        own.map({v: value_key(v) for v in own.dropna().unique()}).astype("str").fillna("")
        for own in (column, usual)
    )
    is_word = np.isnan(numbers)
    return np.asarray(differs | (is_word & (keys.to_numpy() != usual_keys.to_numpy())))


def _passes_for_numbers(column: pd.Series) -> bool:
    return bool(2 * np.count_nonzero(~np.isnan(to_numbers(column))) > column.count())


def _remedy(cell: str, other: str) -> str:
    if is_number(cell) and is_number(other):
        return "Set `decimal` to point or comma."
    if is_number(cell) or is_number(other):
        return (
            "If the column has value labels, list it under `categorical`, or list the codes that "
            "have none under `missing`. To use its numbers, remove the labels."
        )
    return "Set `encoding` to the file's own, such as utf-8 or windows-1252."
