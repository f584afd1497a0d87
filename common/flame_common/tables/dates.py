"""The rarer spellings of a date, put into the common ones."""

import re

_YEAR, _MONTH = r"((?:19|20)\d\d)", r"(0[1-9]|1[0-2])"
_MONTH_NAME = r"((?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_RULES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"^(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?,? ", ""),
        (r"(?<=\d)(st|nd|rd|th)( of)?\b", ""),
        (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3"),
        (r"^(\d{1,4})\. ?(\d\d?)\. ?(\d{1,4})\.?(?= |$)", r"\1.\2.\3"),  # 31. 1. 2020
        (r"(?<=\d{4})(:|, | at )(?=\d\d?:\d\d)", " "),  # SAS's 31JAN2020:10:30:00
        (rf"^{_YEAR}[- ]{_MONTH_NAME}[- ](\d\d?)\b", r"\3 \2 \1"),
        # A month stands for its first day.
        (rf"^{_YEAR}[-/]{_MONTH}$", r"\1-\2-01"),
        (rf"^{_MONTH}[-/]{_YEAR}$", r"\2-\1-01"),
        (rf"^{_MONTH_NAME}[- ]?{_YEAR}$", r"1 \1 \2"),
    )
]


def respell(text: str) -> str:
    """Return "Friday, 31st January 2020" as "31 January 2020", and so on."""
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text
