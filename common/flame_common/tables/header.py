"""Finding the column names among a file's first rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flame_common.errors import FlameError
from flame_common.tables.cells import MISSING_WORDS
from flame_common.tables.keys import fold
from flame_common.tables.numerals import is_number

Row = list[str]

HEAD_ROWS = 100
_ROWS_COMPARED = 10


@dataclass(frozen=True)
class Header:
    """Column names, and the position of the first row after them."""

    names: list[str]
    start: int
    in_file: bool


def filled(row: Row) -> int:
    """Count a row's cells that are not blank."""
    return len(row) - row.count("")


def extent(row: Row) -> int:
    """Count a row's cells up to the last that is not blank."""
    return next((at + 1 for at in reversed(range(len(row))) if row[at]), 0)


def is_comment(row: Row) -> bool:
    """Say whether a row starts as a comment does. "#", "#12" and "#N/A" are ordinary cells."""
    return bool(row) and row[0].startswith(("# ", "##", "//"))


def hits(row: Row, names: Collection[str]) -> int:
    """Count the names that a row holds."""
    keys = {fold(name) for name in names}
    return len(keys & {fold(cell) for cell in row if cell}) if keys else 0


def find_header(
    source: str, rows: Sequence[Row], *, names: Sequence[str], expect: Collection[str]
) -> Header:
    """Find the header in the first rows, whose cells are stripped, or use `names` for one."""
    if not any(map(filled, rows)):
        raise FlameError(f"{source} is empty. Export the table again.")
    known = [*names, *expect]
    at = top_row(rows, known)
    row, below = rows[at], _below(rows, at)
    if is_comment(row) and hits([row[0].lstrip("#/")], known):
        row = [row[0].lstrip("#/ "), *row[1:]]
    found, heads_numbers = hits(row, known), _heads_numbers(row, below)

    if not names:
        if not (found or heads_numbers) and any(map(is_number, row)):
            raise FlameError(
                f"{source} has no header: its first row starts '{', '.join(row[:3])[:40]}'. "
                "List the column names, in order, under the study key 'columns'."
            )
        return Header(row, at + 1, in_file=True)

    # One cell that equals a name may be a coincidence, as "male" is in a column of sexes.
    if found > 1 or (found and (heads_numbers or not any(map(is_number, row)))):
        return Header(row, at + 1, in_file=True)
    if heads_numbers and _all_words(row):
        raise FlameError(
            f"{source} has a header ('{', '.join(row[:3])[:40]}'…) that holds none of the names "
            "under the study key 'columns'. Remove the key, or remove the header from the file."
        )
    start = next((i for i in range(at) if _has_data(rows[i])), at)
    if not max(map(extent, [row, *below])) <= len(names) <= len(row) or not _fits(row, names):
        raise FlameError(
            f"{source} has {len(row)} columns, but the study key 'columns' lists {len(names)} "
            "names. List one name for each column, in order."
        )
    return Header(list(names), start, in_file=False)


def top_row(rows: Sequence[Row], known: Collection[str]) -> int:
    """Return where the table starts, below any titles, comments and group headings."""
    counts = [filled(row) for row in rows]
    ordinary = sorted(n for n, row in zip(counts, rows, strict=True) if n and not is_comment(row))
    # Nearly the fullest row, so that a wordy title does not set the standard.
    full = ordinary[len(ordinary) * 3 // 4] if ordinary else max(counts)
    wide = [at for at, count in enumerate(counts) if 2 * count > full]

    named = [at for at, count in enumerate(counts) if count and not _mostly_numbers(rows[at])]
    scores = {at: hits(rows[at], known) for at in named}
    scores = {at: score for at, score in scores.items() if score > 1 or (score and at in wide)}
    if scores:
        best = max(scores, key=lambda at: (scores[at], counts[at]))
        if scores[best] > 1 or not any(_mostly_numbers(rows[at]) for at in wide if at < best - 1):
            return best

    top = wide[0]
    for at in wide[1:]:
        row = rows[at]
        is_title = counts[top] < counts[at] or not _all_words(rows[top])
        heads = _all_words(row) and _heads_numbers(row, _below(rows, at))
        if is_comment(rows[top]):
            if not _all_words(row) and counts[top] >= counts[at] and _all_words(rows[top]):
                break
        elif not (is_title and heads):
            break
        top = at
    return top


def _below(rows: Sequence[Row], at: int) -> list[Row]:
    return [row for row in rows[at + 1 :] if any(row) and not is_comment(row)][:_ROWS_COMPARED]


def _is_word(cell: str) -> bool:
    return cell not in MISSING_WORDS and not is_number(cell)


def _all_words(row: Row) -> bool:
    return all(_is_word(cell) for cell in row if cell)


def _mostly_numbers(row: Row) -> bool:
    sample = [cell for cell in row[:20] if cell]
    return sum(map(is_number, sample)) * 2 > len(sample) and not _is_word(row[0] + row[-1][:0])


def _has_data(row: Row) -> bool:
    return not is_comment(row) and filled(row) > 0 and any(map(is_number, row[:1] + row[2:]))


def _fits(row: Row, names: Sequence[str]) -> bool:
    """Allow for one trailing separator, but not for a name left off the list."""
    return len(row) - len(names) <= 1


def _heads_numbers(row: Row, below: Sequence[Row]) -> bool:
    """Say whether some word in the row stands above a column of numbers."""
    for at, cell in enumerate(row):
        if _is_word(cell):
            cells = [r[at] for r in below if at < len(r) and r[at] not in MISSING_WORDS]
            if 2 * sum(map(is_number, cells)) > len(cells):
                return True
    return False
