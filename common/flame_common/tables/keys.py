"""How names and values are matched between files, sites and the study."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal

# "1,000" is left out: it is one in Berlin and a thousand in Boston.
_PLAIN_NUMBER = re.compile(
    r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?(\d+([.,]\d*)?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII
)
_PADDED = re.compile(r"(0+)\d+([.,]\d*)?", re.ASCII)


def fold(text: str) -> str:
    """Return text without its differences of case, spacing and Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(unicodedata.normalize("NFKC", folded).split())


def column_key(name: str) -> str:
    """Return the form in which column names are compared.

    A single letter is a symbol and keeps its case: the CTG table has both "b" and "B".
    """
    key = fold(name)
    return unicodedata.normalize("NFKC", name).strip() if len(key) == 1 else key


def find_column(columns: Collection[str], name: str) -> str | None:
    """Return the column that `name` means, as it is spelled in `columns`."""
    return name if name in columns else next(iter(find_columns(columns, [name])), None)


def find_columns(columns: Iterable[str], names: Iterable[str]) -> set[str]:
    """Return the columns that the names mean. "y" means "Y" in a table that has no "y"."""
    by_key = {column_key(column): column for column in reversed(list(columns))}
    keys = (key if key in by_key else key.swapcase() for key in map(column_key, names))
    return {by_key[key] for key in keys if key in by_key}


def value_key(value: str | float) -> str:
    """Return the form in which labels and category levels are compared.

    Numbers match by value, but leading zeros make a code: 042 and 0042 are different diagnoses.
    """
    key = number_key(value)
    padded = _PADDED.fullmatch(fold(value)) if isinstance(value, str) else None
    return padded[1] + key if padded else key


def number_key(value: str | float) -> str:
    """Return a value's key without its leading zeros."""
    key = fold(str(value))
    number = key.replace("−", "-")
    if not _PLAIN_NUMBER.fullmatch(number):
        return key
    # Decimal keeps 20-digit codes apart, which float would merge.
    exact = Decimal(number.replace(",", "."))
    if not exact:
        return "0"
    digits = f"{exact:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits
