"""Finding what separates the cells of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Collection

from flame_common.tables.header import is_comment
from flame_common.tables.keys import fold
from flame_common.tables.missing import MISSING_WORDS
from flame_common.tables.numerals import is_number

# The comma is last, so that it loses a tie: "1,5;2,5" holds decimal commas.
SEPARATORS = "\t;|,"
# A separator that no file holds, for a single column of decimal commas.
ONE_COLUMN = "\x1f"


def find_separator(lines: list[str], known: Collection[str]) -> str:
    """Return the separator that gives the most rows one width."""
    keys = {fold(name) for name in known}
    lines = [line for line in lines if line.strip() and not is_comment([line])][:50]
    if _is_spaced(lines, keys):
        return " "
    scores: dict[str, tuple[bool, int, bool, int]] = {}
    for separator in SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if 2 * widths.total() < len(rows) and max(map(len, rows[-2:])) == 1:
            continue
        if widths:
            width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
            named = any(fold(c) in keys for r in rows if len(r) > 1 for c in r[:20])
            scores[separator] = (named, count, separator != ",", width)
    if len(lines) > 1 and set(scores) == {","} and "," not in lines[0]:
        single = fold(lines[0].strip().strip('"')) in keys or len(lines[0].split()) == 1
        if single and all(is_number(x.strip()) or x.strip() in MISSING_WORDS for x in lines[1:]):
            return ONE_COLUMN
    return max(scores, key=lambda separator: scores[separator], default=",")


def _is_spaced(lines: list[str], keys: set[str]) -> bool:
    """Recognise columns that only spaces separate, as R's `write.table` has them by default."""
    bare = [re.sub(r'"[^"]*"', "text", line).split() for line in lines]
    if len(bare) < 2 or fold(lines[0]) in keys:
        return False
    if any(mark in cell for row in bare for cell in row for mark in ";|,") or "\t" in lines[-1]:
        return False
    width = len(bare[-1])
    fits = len(bare[0]) in (width, width - 1) and all(len(row) == width for row in bare[1:])
    return fits and width > 2 and (lines[0].startswith('"') or any(map(is_number, bare[-1])))


def spaces_to_tabs(data: bytes) -> bytes:
    """Put one tab for each run of spaces outside quotes, and keep every line where it is."""
    parts = re.sub(rb"(?m)^ +| +(?=\r?$)", b"", data).split(b'"')
    parts[::2] = [re.sub(rb" +", b"\t", part) for part in parts[::2]]
    return b'"'.join(parts)
