"""Finding the column names among a file's first rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from flame_common.errors import FlameError
from flame_common.system.terminal import counted
from flame_common.tables.keys import fold
from flame_common.tables.missing import MISSING_WORDS
from flame_common.tables.numerals import is_number
from flame_common.tables.system_headers import numbered_repeats, survey_header

Row = list[str]

HEAD_ROWS = 100
_ROWS_COMPARED = 10


@dataclass(frozen=True)
class Header:
    """Column names, the position of their row if the file has one, and that of the first data."""

    names: list[str]
    at: int | None
    start: int

    def notes(self, unit: str, numbers: Sequence[int]) -> list[str]:
        """Say what was passed over, given the number by which people know each line or row."""
        if self.at is None:
            return [f"first patient on {unit} {numbers[self.start]}"] if self.start else []
        notes = [f"header on {unit} {numbers[self.at]}"] if self.at else []
        if self.start == self.at + 2:
            notes.append(f"units or labels on {unit} {numbers[self.at + 1]} skipped")
        elif self.start > self.at + 2:
            notes.append(f"a header of {self.start - self.at} rows")
        return notes


def filled(row: Row) -> int:
    """Count a row's cells that are not blank."""
    return len(row) - row.count("")


def extent(row: Row) -> int:
    """Count a row's cells up to the last that is not blank."""
    return next((at + 1 for at in reversed(range(len(row))) if row[at]), 0)


def is_comment(row: Row) -> bool:
    """Say whether a row starts as a comment does. "#", "#12" and "#N/A" are ordinary cells."""
    return bool(row) and row[0].startswith(("# ", "##", "//", "```"))


def hits(row: Row, names: Collection[str]) -> int:
    """Count the names that a row holds."""
    keys = {fold(name) for name in names}
    return len(keys & {fold(cell) for cell in row if cell}) if keys else 0


def is_prose(cell: str) -> bool:
    """Say whether a cell reads as a sentence or a caption rather than as a value."""
    return not is_number(cell) and (len(cell.split()) > 2 or ": " in cell or cell.endswith(":"))


def find_header(
    source: str, rows: Sequence[Row], *, names: Sequence[str], expect: Collection[str]
) -> Header:
    """Find the header in the first rows, whose cells are stripped, or use `names` for one."""
    if not any(map(filled, rows)):
        raise FlameError(f"{source} is empty. Export the table again.")
    known = [*names, *expect]
    top = next(at for at, row in enumerate(rows) if filled(row) > 1 or at == len(rows) - 1)
    if survey := survey_header(rows[top:], known):
        return Header(survey.names, top, top + survey.n_rows)
    at = top_row(rows, known)
    row, below = rows[at], _below(rows, at)
    if is_comment(row) and hits([row[0].lstrip("#/")], known):
        row = [row[0].lstrip("#/ "), *row[1:]]
    found, has_numbers = hits(row, known), any(map(is_number, row))
    heads_numbers = any(_words_over_numbers(row, below))
    opening = ", ".join(row[:3])[:40]

    if not names and has_numbers and not (found or heads_numbers):
        raise FlameError(
            f"{source} has no header: its first row starts '{opening}'. "
            "List the column names, in order, under the study key 'columns'."
        )
    # One cell that equals a name may be a coincidence, as "male" is in a column of sexes.
    if not names or found > 1 or (found and (heads_numbers or not has_numbers)):
        return Header(numbered_repeats(row), at, at + 1 + _has_units(rows, at))
    if heads_numbers and _all_words(row) and filled(row) > 1:
        raise FlameError(
            f"{source} has a header, starting '{opening}', with none of the names under the "
            "study key 'columns'. Remove the key, or remove the header from the file."
        )
    width = len(row)
    if width == len(names) + 1 and not any(other[-1] for other in [row, *below]):
        width -= 1
    if width != len(names):
        raise FlameError(
            f"{source} has {counted(width, 'column')}, but the study key 'columns' lists "
            f"{counted(len(names), 'name')}. List one name for each column, in order."
        )
    # A sparse row above the first full one is a patient with missing values, or else a title.
    start = next((above for above in range(at) if _may_be_patient(rows[above], width)), at)
    return Header(list(names), None, start)


def top_row(rows: Sequence[Row], known: Collection[str]) -> int:
    """Return where the table starts, below any titles, comments and group headings."""
    top = _top_by_shape(rows)
    if not known:
        return top
    keys = set(map(fold, known))
    best = hits(rows[top], keys)
    for at, row in enumerate(rows):
        if best >= len(keys):
            break
        score = hits([cell for cell in row if not is_number(cell)], keys)
        # A patient's cell may equal one name, so one name alone must also look like a header.
        if score > best and (score > 1 or (_heads(rows, at) and not is_comment(row))):
            top, best = at, score
    return top


def _top_by_shape(rows: Sequence[Row]) -> int:
    counts = [filled(row) for row in rows]
    plain = [at for at, row in enumerate(rows) if counts[at] and not is_comment(row)]
    if not plain:
        return counts.index(max(counts))
    # Nearly the fullest row, so that a title with many commas does not set the standard.
    full = sorted(counts[at] for at in plain)[len(plain) * 3 // 4]
    wide = [at for at in plain if 2 * counts[at] > full]
    top = wide[0]
    if full == 1:
        top = next((at for at in wide[:5] if not is_prose(max(rows[at])) and _heads(rows, at)), top)
    for at in wide[1:_ROWS_COMPARED]:
        fuller = at > top and counts[at] > max(counts[other] for other in wide if other < at)
        below_numbering = at == wide[1] and not _all_words(rows[top]) and not _heads(rows, top)
        if (fuller or below_numbering) and _heads(rows, at):
            top = at
    # NumPy writes the header as a comment, and people start one with "# of visits".
    above = rows[top - 1] if top else []
    is_header = is_comment(above) and len(above) == len(rows[top]) > 1 and _all_words(above)
    return top - 1 if is_header and not _all_words(rows[top]) else top


def _below(rows: Sequence[Row], at: int) -> list[Row]:
    return [row for row in rows[at + 1 :] if any(row) and not is_comment(row)][:_ROWS_COMPARED]


def _is_word(cell: str) -> bool:
    return cell not in MISSING_WORDS and not is_number(cell)


def _all_words(row: Row) -> bool:
    return all(_is_word(cell) for cell in row if cell)


def _heads(rows: Sequence[Row], at: int) -> bool:
    return _all_words(rows[at]) and any(_words_over_numbers(rows[at], _below(rows, at)))


def _words_over_numbers(row: Row, below: Sequence[Row]) -> Iterator[str]:
    for at, cell in enumerate(row):
        if _is_word(cell):
            cells = [r[at] for r in below if at < len(r) and r[at] not in MISSING_WORDS]
            if 2 * sum(map(is_number, cells)) > len(cells):
                yield cell


def _has_units(rows: Sequence[Row], at: int) -> bool:
    """Say whether the next row has no number, and only dashes or unlike words over numbers."""
    below = _below(rows, at + 1)
    if len(below) < 3 or any(map(is_number, rows[at + 1])) or rows[at + 1] == rows[at]:
        return False
    words = list(_words_over_numbers(rows[at + 1], below))
    only_dashes = set(words) == {"-"} and len(words) == filled(rows[at + 1])
    return len(set(words)) > 1 or only_dashes


def _may_be_patient(row: Row, width: int) -> bool:
    if not any(row) or is_comment(row) or is_prose(row[0]):
        return False
    return len(row) >= width or is_number(row[0])
