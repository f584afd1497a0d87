"""Inclusion rules, such as `age >= 65`. They are parsed, and never evaluated as code."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from flame_common.tables.keys import number_key

MAX_RULES = 50
MAX_LENGTH = 2000
ORDERINGS = ("<", "<=", ">", ">=")

_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_RULE = re.compile(
    rf"(?P<column>{_QUOTED}|[^<>=!≤≥≠]+?)"
    r"(?: ?(?P<sign>[<>!=]=|[<>=≤≥≠]) ?(?P<value>.+?)"
    r"| (?P<member>in|not in) ?\((?P<values>.+)\)"
    r"| (?P<gap>is missing|is not missing))"
    r"(?P<or_missing> or missing)?",
    re.IGNORECASE,
)
_VALUE = re.compile(rf" ?({_QUOTED}|[^,]+?) ?(?:,|$)")
_SAME_AS = {"≤": "<=", "≥": ">=", "=": "in", "==": "in", "!=": "not in", "≠": "not in"}
# Taken as one value, `MCI or AD` would match nobody, and after != it would exclude nobody.
_NEEDS_QUOTES = re.compile(r"""[<>=!|&,;“”‘]|^["'(\[{]|["']$|\s(and|or)\s""", re.IGNORECASE)
_FORMS = "age >= 65, DX = MCI, DX in (MCI, AD), DX != AD or missing, or MMSE is not missing"


@dataclass(frozen=True)
class Rule:
    text: str
    column: str
    operator: str  # one of `ORDERINGS`, "in" or "not in"
    values: tuple[str, ...]
    admits_missing: bool


def as_number(value: str) -> float | None:
    key = number_key(value)
    return float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key, re.ASCII) else None


def parse_rule(text: str) -> Rule:
    """Raise ValueError, with the remedy, for anything but a rule."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"A rule can have {MAX_LENGTH:,} characters")
    text = " ".join(text.split())
    if not (text.isprintable() and (found := _RULE.fullmatch(text))):
        raise ValueError(f"'{text}' is no rule. Write each like {_FORMS}")
    column = _unquoted(found["column"])
    if gap := found["gap"]:
        if found["or_missing"]:
            raise ValueError(f"Drop 'or missing' from '{text}'")
        is_missing = gap.lower() == "is missing"
        return Rule(text, column, "in" if is_missing else "not in", (), is_missing)
    sign = found["sign"] or found["member"].lower()
    operator = _SAME_AS.get(sign, sign)
    typed = [found["value"]] if found["sign"] else _VALUE.findall(found["values"])
    values = tuple(map(_unquoted, typed))
    if not (values and all(map(str.strip, values))):
        raise ValueError(f"A value in '{text}' is empty. Write '{column} is missing' for that")
    if operator in ORDERINGS and as_number(values[0]) is None:
        raise ValueError(
            f"'{text}' must compare with one plain number, with no unit. A range takes two rules"
        )
    for value in typed:
        if value == _unquoted(value) and _NEEDS_QUOTES.search(value):
            raise ValueError(
                f"'{text}' may be several rules or values. List rules one by one, write values as "
                f"{column} in (a, b), or put straight quotes around a single value"
            )
    return Rule(text, column, operator, values, bool(found["or_missing"]))


def parse_rules(texts: Iterable[str]) -> list[Rule]:
    return [parse_rule(text) for text in texts]


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _checked(pieces: tuple[str, ...]) -> tuple[str, ...]:
    """YAML cuts `[DX in (MCI, AD)]` at the comma, so an open bracket takes the next piece."""
    texts: list[str] = []
    for piece in pieces:
        last = re.sub(_QUOTED, "", texts[-1]) if texts else ""
        if last.count("(") > last.count(")") and len(texts[-1]) <= MAX_LENGTH:
            texts[-1] += f", {piece}"
        else:
            texts.append(piece)
    if len(texts) > MAX_RULES:
        raise ValueError(f"A study can have {MAX_RULES} rules")
    return tuple(dict.fromkeys(rule.text for rule in parse_rules(texts)))


Rules = Annotated[tuple[str, ...], BeforeValidator(_listed), AfterValidator(_checked)]
