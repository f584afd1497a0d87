"""Headers as survey systems and REDCap write them: in several rows, or with repeated names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from flame_common.tables.keys import column_key, fold

Row = list[str]

_HXL_TAG = re.compile(r"#[a-z]\w*(\s*\+\w+)*")
_WHOLE_ANSWER = ("", "Response", "Open-Ended Response")


@dataclass(frozen=True)
class SurveyHeader:
    names: Row
    n_rows: int


def survey_header(rows: Sequence[Row], known: Collection[str]) -> SurveyHeader | None:
    """The header that the rows start with, if it is a survey's. `known` are the study's names."""
    first, second, third = [*rows[:3], [], []][:3]
    if not any(second):
        return None
    if _holds_import_ids(second):
        return SurveyHeader(_numbered(first), 2)
    has_ids = _holds_import_ids(third)
    if has_ids or second[:2] == ["ResponseID", "ResponseSet"] or _is_described(first, second):
        wanted = set(map(fold, known)) - set(map(fold, first))
        # Qualtrics once called its own columns V1 to V10, and a study may name a question's text.
        names = [
            text if re.fullmatch(r"V\d+", name) or fold(text) in wanted else name
            for name, text in zip_longest(first, second[: len(first)], fillvalue="")
        ]
        return SurveyHeader(_numbered(names), 3 if has_ids else 2)
    is_monkeys = _squeezed(first[:1]) == ["respondentid"] and "startdate" in _squeezed(first)
    if is_monkeys and not any(second[:2]):
        return SurveyHeader(_numbered(_with_parts(first, second)), 2)
    if "_uuid" in first and all(_HXL_TAG.fullmatch(cell) for cell in second if cell):
        return SurveyHeader(first, 2)
    return None


def is_surveys(row: Row) -> bool:
    """Whether a header's first row shows by itself that more may follow."""
    return bool({"startdate", "responseid", "_uuid"} & set(_squeezed(row))) or row[:1] == ["V1"]


def numbered_repeats(names: Row) -> Row:
    """REDCap's labelled export heads each column with its question, and questions recur."""
    is_labelled = any(name in ("Complete?", "Event Name") or "(choice=" in name for name in names)
    return _numbered(names) if is_labelled else names


def unnumbered(name: str) -> str:
    """The header that a numbered repeat had in the file."""
    return re.sub(r"\.\d+$", "", name)


def _numbered(names: Row) -> Row:
    """Name the second "Date" "Date.1", as pandas does, so that a data frame's columns match."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        repeats = seen[column_key(name)]
        numbered.append(f"{name}.{repeats}" if name and repeats else name)
        seen[column_key(name)] += 1
    return numbered


def _holds_import_ids(row: Row) -> bool:
    return any(re.match(r"""\{["']ImportId["']""", cell) for cell in row)


def _squeezed(row: Row) -> Row:
    return [cell.casefold().replace(" ", "") for cell in row]


def _is_described(first: Row, second: Row) -> bool:
    """Qualtrics writes "Start Date" below StartDate, and likewise for its other columns."""
    echoed = {a for a, b in zip(_squeezed(first), _squeezed(second), strict=False) if a == b}
    return first != second and bool(echoed & {"startdate", "responseid"})


def _with_parts(questions: Row, parts: Row) -> Row:
    """SurveyMonkey writes a question once, above the first of its choices or grid rows."""
    names, question = [], ""
    for typed, part in zip_longest(questions, parts, fillvalue=""):
        question = typed or question
        names.append(typed if part in _WHOLE_ANSWER else f"{question.rstrip(':')}: {part}")
    return names
