"""Finding a column, and judging what it holds and so whether it can be a feature."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.identifiers import ENOUGH_VALUES, are_dates, are_identifiers
from flame_common.errors import FlameError, suggest
from flame_common.tables import clean_frame, find_column, to_numbers, value_key
from flame_common.tables.dates import respell
from flame_common.tables.keys import number_key
from flame_common.tables.numerals import LONG_NUMBER, ODD_NEGATIVE


class Kind(StrEnum):
    NUMBER = "number"
    TEXT = "text"
    CODES = "codes"  # numbers and words side by side, as in 250.83 and V57
    STRAY_TEXT = "stray text"  # numbers, but for a word or two that probably mean "missing"
    IDENTIFIER = "identifier"
    FREE_TEXT = "free text"
    DATE = "date"
    BOOKKEEPING = "bookkeeping"  # an export's own, such as whether a form is complete
    UNJUDGED = "not looked at"  # where the study isolates patients
    EMPTY = "empty"


NEVER_FEATURES = {
    Kind.IDENTIFIER: "id",
    Kind.FREE_TEXT: "names or free text",
    Kind.DATE: "dates",
    Kind.BOOKKEEPING: "the export's bookkeeping",
}

_PERSON = r"(patient|subject|subj|participant|person|individual|case)"
_NUMBER = r"(id|identifier|no|nr|nbr|num|number|code|key)"
_PATIENT_NAME = re.compile(
    rf"{_PERSON}|({_PERSON}|pat|pt) ?{_NUMBER}|id {_PERSON}|[rpe]?id|usubjid|mrn"
)
_INDEX_NAME = re.compile(r"unnamed \d+|(row ?)?(names?|index|idx)|row ?(id|no|number)?|level 0|")
_ID_ENDING = re.compile(r"(.* )?(id|uid|uuid|identifier|nbr|no|nr|number|key)")
_SOMEONE = (
    rf"({_PERSON}|pat|pt|doctor|physician|surgeon|clinician|nurse|gp|mother|father|spouse|partner"
    r"|child|carer|caregiver|guardian|informant|contact|kin)s?( s)?"
)
_PART_OF_NAME = r"(first|last|given|family|middle|maiden|nick|sur|fore|vor|nach|familien|geburts)"
_PERSONAL_NAME = re.compile(
    rf"(({_SOMEONE}|({_PART_OF_NAME}|full)( s)?) ?)*name|[fl] ?name"
    rf"|(.* )?({_SOMEONE}( ?full)?|({_SOMEONE})?{_PART_OF_NAME}) ?names?( \d+)?"
    rf"|name (of )?({_SOMEONE}|{_PART_OF_NAME})"
    r"|(pr[eé])?nom|(cog|sobre)?nome|nombre|apellidos?|(voor|achter)?naam"
    r"|(.* )?(address|street|e ?mail|phone|telephone|ssn|initials|notes?|comments?)"
)
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})"
    r"|\d\d?[-/. ]*[^\W\d]{3,9}[-/., ]*\d{2,4}|[^\W\d]{3,9}\.? \d\d?,? \d{4})([ T]\d\d?:\d\d.*)?"
)
_DATE_NAME = re.compile(r"(.* )?((?<!to )date|(exam|visit|birth|scan|enrol+)date|dob|dt)( .*)?")


class MissingColumnError(FlameError):
    def __init__(self, source: str, name: str, role: str, columns: Iterable[str]) -> None:
        columns = list(columns)
        shown = ", ".join(columns[:8]) + (", …" if len(columns) > 8 else "")
        remedy = suggest(name, columns) or f" Its columns are: {shown}."
        super().__init__(f"{source} has no column '{name}' ({role}).{remedy}")
        self.name = name


def blank_class_advice(target: str) -> str:
    return f"If an empty cell is a class, name it: --set 'blank={{\"{target}\": N}}'."


def require_column(table: pd.DataFrame, source: str, name: str, role: str) -> pd.Series:
    found = find_column(table.columns, name)
    if found is None:
        raise MissingColumnError(source, name, role, table.columns)
    return table[found]


def positions(column: pd.Series, values: Iterable[str]) -> NDArray[np.intp]:
    """Each row's position among `values`, matched by key; -1 where it is missing or absent.

    A cell with no match takes the one value, if any, that differs from it only in leading zeros.
    """
    values = list(values)
    by_number = {number_key(value): index for index, value in enumerate(values)}
    spellings = Counter(map(number_key, set(map(value_key, values))))
    return _positions(column, values, {k: at for k, at in by_number.items() if spellings[k] == 1})


def level_positions(column: pd.Series, levels: Sequence[str]) -> NDArray[np.intp]:
    """As `positions`, for a category's levels, beside which a rarer code may be written 0042 for
    their 042. Only codes that are all padded to one width are known without their zeros, as a
    spreadsheet saves them.
    """
    codes = {level: index for index, level in enumerate(levels) if level.isdecimal()}
    is_padded = len(set(map(len, codes))) == 1
    bare = {number_key(code): index for code, index in codes.items()} if is_padded else {}
    return _positions(column, levels, bare, value_key)


def _positions(
    column: pd.Series,
    values: Sequence[str],
    others: dict[str, int],
    other_key: Callable[[str | float], str] = number_key,
) -> NDArray[np.intp]:
    position = {value_key(value): index for index, value in enumerate(values)}
    codes, distinct = pd.factorize(column)
    found = [position.get(value_key(v), others.get(other_key(v), -1)) for v in distinct]
    return np.array([*found, -1], dtype=np.intp)[codes]


def factorize(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Number a column's values, ignoring case and spacing. Missing is -1.

    Returns each row's number and each number's commonest spelling, in the order of their keys.
    """
    codes, distinct = pd.factorize(column)
    spelt = [value if isinstance(value, str) else value_key(value) for value in distinct]
    keys = [value_key(value) for value in spelt]
    counts = np.bincount(codes[codes >= 0], minlength=len(spelt))
    spelling = {key: text for _, text, key in sorted(zip(counts, spelt, keys, strict=True))}
    number = {key: index for index, key in enumerate(sorted(spelling))}
    renumbered = np.array([*(number[key] for key in keys), -1], dtype=np.intp)
    return renumbered[codes], [spelling[key] for key in number]


def natural_order(labels: Iterable[str]) -> list[str]:
    """Distinct labels, numbers first and by value. Of several spellings the lowest is kept."""

    def rank(key: str) -> tuple[float, str]:
        return (float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else np.inf, key)

    spelling = {value_key(label): label for label in sorted(labels, reverse=True)}
    return [spelling[key] for key in sorted(spelling, key=rank)]


def retyped(rows: pd.DataFrame, as_text: Iterable[str]) -> pd.DataFrame:
    """A word in a row that was left out must not keep a column of numbers as text."""
    texts = rows.select_dtypes(exclude="number")
    cleaned = clean_frame(texts, as_text=list(as_text)).frame.set_index(texts.index)
    return rows.assign(**{str(n): c for n, c in cleaned.select_dtypes("number").items()})


@lru_cache(maxsize=1)  # each rule asks for the same column's in turn
def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.replace("#", " no" if name != "#" else ""))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_named_like_patients(name: str) -> bool:
    return bool(_PATIENT_NAME.fullmatch(_words(name)))


def numbers_patients(values: pd.Series) -> bool:
    """Whether values could be patients' ids, and are not a flag such as `case` (0 or 1)."""
    return is_countable(values) and values.nunique() > min(10, max(2, len(values) // 2))


def patient_keys(ids: pd.Series) -> pd.Series:
    return ids if ids.dtype == np.float64 else ids.str.casefold()


def number_patients(ids: pd.Series) -> NDArray[np.intp]:
    """Each row's patient, numbered by first appearance. A row with no id stands alone."""
    codes = pd.factorize(patient_keys(ids))[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def is_countable(values: pd.Series) -> bool:
    """Whether it holds text or whole numbers."""
    if values.dtype != np.float64:
        return True
    numbers = values.to_numpy()
    return not (numbers > np.floor(numbers)).any()


def _is_measured(values: pd.Series) -> bool:
    if values.dtype == np.float64:
        return bool(values.abs().max() < 1000)
    return set(map(str.casefold, values.unique())) <= {"yes", "no", "y", "n", "true", "false"}


def _is_named_identifier(name: str, values: pd.Series) -> bool:
    if judge_name(name) is not Kind.IDENTIFIER and not _ID_ENDING.fullmatch(_words(name)):
        return False
    if not is_countable(values):
        return False
    if is_named_like_patients(name) and numbers_patients(values):
        return True
    rows, distinct = len(values), len(values.unique())
    if _INDEX_NAME.fullmatch(_words(name)) and distinct == rows > 2:
        return True
    return bool(
        _ID_ENDING.fullmatch(_words(name)) and rows >= ENOUGH_VALUES and distinct > rows / 2
    )


def holds_dates(name: str, values: pd.Series) -> bool:
    if values.dtype != np.float64:
        texts = values.unique()[:200]
        return bool(np.mean([bool(DATE.fullmatch(respell(text))) for text in texts]) > 0.8)
    if _DATE_NAME.fullmatch(_words(name)):
        # Days since 1900 or 1960, as spreadsheets and SAS count them, or a date such as 20200131.
        middle = values.median()
        if 5000 < middle < 60_000 or 19_000_101 <= middle <= 21_001_231:
            return True
    return is_countable(values) and are_dates(np.sort(values.to_numpy()))


def judge_name(name: str) -> Kind:
    """What can be said of a column without looking at a single patient."""
    words = _words(name)
    if _PERSONAL_NAME.fullmatch(words):
        return Kind.FREE_TEXT
    # `encounter_id` numbers encounters, whereas `admission_type_id` is a category.
    numbers_things = _ID_ENDING.fullmatch(words) and len(words.split()) <= 2
    is_id = numbers_things or _PATIENT_NAME.fullmatch(words) or _INDEX_NAME.fullmatch(words)
    return Kind.IDENTIFIER if is_id else Kind.UNJUDGED


def judge_column(name: str, column: pd.Series, by_patient: pd.Series | None = None) -> Kind:
    """Where a patient has several rows, `by_patient` holds one of each patient's values."""
    values = column.dropna() if column.hasnans else column
    if values.empty:
        return Kind.EMPTY
    kind = _judge_values(name, values)
    if by_patient is None or kind in NEVER_FEATURES or not is_countable(values):
        return kind
    # A name or a record number recurs in all of its patient's rows, and is no commoner for that.
    once = by_patient.dropna()
    if len(once) >= ENOUGH_VALUES and len(values.unique()) <= 1.2 * len(once.unique()):
        return own if (own := _judge_values(name, once)) in NEVER_FEATURES else kind
    return kind


def _judge_values(name: str, values: pd.Series) -> Kind:
    if _is_named_identifier(name, values):
        return Kind.IDENTIFIER
    # Even a surname that many patients share is not a category. "Has a phone: yes" is one.
    if _PERSONAL_NAME.fullmatch(_words(name)) and not _is_measured(values):
        return Kind.FREE_TEXT
    if holds_dates(name, values):
        return Kind.DATE
    if values.dtype == np.float64:
        is_id = is_countable(values) and are_identifiers(np.sort(values.to_numpy()))
        return Kind.IDENTIFIER if is_id else Kind.NUMBER
    distinct = pd.Series(values.unique())
    are_long = distinct.str.fullmatch(LONG_NUMBER).mean() > 0.5
    if are_long and len(values) >= ENOUGH_VALUES and len(distinct) > len(values) / 2:
        return Kind.IDENTIFIER
    is_number = ~np.isnan(to_numbers(distinct))
    is_figure = is_number | distinct.str.fullmatch(ODD_NEGATIVE).to_numpy(bool)
    if is_figure.sum() > 10 and (~is_figure).sum() <= 3:
        return Kind.STRAY_TEXT
    if is_number.any():
        return Kind.CODES
    is_mostly_unique = len(values) >= ENOUGH_VALUES and len(distinct) > 0.8 * len(values)
    return Kind.FREE_TEXT if is_mostly_unique else Kind.TEXT


def first_stray_text(column: pd.Series) -> str | None:
    """Describe the first cell that is neither a number nor missing."""
    stray = column[column.notna().to_numpy() & np.isnan(to_numbers(column))]
    return None if stray.empty else f"'{stray.iloc[0]}' in data row {stray.index[0] + 1}"
