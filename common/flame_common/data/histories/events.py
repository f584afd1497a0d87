"""When a visit was, by its name: bl, m06, baseline_arm_1, "6 Month Follow-up" or visit_2."""

import math
import re

PER_YEAR = {"years": 1, "months": 12, "weeks": 365.25 / 7, "days": 365.25, "hours": 365.25 * 24}

_ARM = re.compile(r"_arm_\d+[a-z]?$|\s*\(arm \d+.*\)$|^se_")  # se_ starts OpenClinica's event ids
_BASELINE = re.compile(
    r"bl|sc|((visit|v|t) \d+ )?(baseline|screening|enroll?ment)( visit| assessment| \d+)?"
)
_UNIT = r"(?P<unit>d|day|w|wk|week|m|mo|mth|month|y|yr|year|h|hr|hour)s?"
_COUNT = r"(?P<count>\d+(\.\d+)?)"
# REDCap cuts an event's name short, so that follow-up may end anywhere.
_FILLER = r"(visit|fu|f|fo|fol|foll|follo|follow ?u?p?|assessment|call|check ?up|at|post ?op)"
_SPANS = [
    re.compile(rf"((visit|v) \d+ )?({_FILLER} )*{span}( {_FILLER})*")
    for span in (f"{_UNIT} {_COUNT}", f"{_COUNT} {_UNIT}")
]
_NUMBERED = re.compile(rf"(({_FILLER}|v|t|event|wave|cycle|time ?point) )+(?P<count>\d+)")


def _words(name: str) -> str:
    plain = _ARM.sub("", name.casefold())
    # A minus sign that follows a space is kept, so that "day -7" is never read as day 7.
    return " ".join(re.findall(r"(?<= )-\d+|\d+(?:\.\d+)?|[^\W\d_]+", plain))


def event_years(name: str) -> float:
    """The years since baseline that a name states, or NaN."""
    words = _words(name)
    if _BASELINE.fullmatch(words):
        return 0
    for span in _SPANS:
        if found := span.fullmatch(words):
            unit = next(unit for unit in PER_YEAR if unit[0] == found["unit"][0])
            return float(found["count"]) / PER_YEAR[unit]
    return math.nan


def event_number(name: str) -> float:
    """The 2 of visit_2_arm_1, which gives an order but no time; or NaN."""
    found = _NUMBERED.fullmatch(_words(name))
    return float(found["count"]) if found else math.nan
