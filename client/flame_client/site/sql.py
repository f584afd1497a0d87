"""The operator's query file. These checks catch mistakes; the database itself forbids writing."""

import re
from pathlib import Path

from flame_common.errors import FlameError
from flame_common.tables.encoding import decode

_MAX_BYTES = 1_000_000
_NOT_CODE = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`""", re.DOTALL)
_WRITES = re.compile(
    r"\b(insert|update|delete|merge|into|create|alter|drop|truncate|grant|revoke|exec|execute|call"
    r"|commit)\b",
    re.IGNORECASE,
)


def _code(query: str) -> str:
    """The query with its comments and quoted text blanked, and all else in its place."""
    return _NOT_CODE.sub(lambda found: " " * len(found[0]), query)


def read_query(file: Path) -> str:
    """Return the file's one SELECT statement, without a final semicolon."""
    try:
        with file.open("rb") as opened:
            data = opened.read(_MAX_BYTES + 1)
    except OSError as error:  # not named, since it may be the URL in the wrong place
        raise FlameError(f"Cannot read the file in --query: {error.strerror}.") from None
    query = (decode(data) or "") if len(data) <= _MAX_BYTES else ""
    statement, _, rest = _code(query).partition(";")
    if not re.match(r"[\s(]*(select|with)\b", statement, re.IGNORECASE) or re.search(
        r"[^\s;]", rest
    ):
        raise FlameError(f"{file} must hold one statement, which starts with SELECT or WITH.")
    return query[: len(statement)]


def require_no_writes(query: str, file: Path) -> None:
    """For a database that has no read-only transactions."""
    if found := _WRITES.search(_code(query)):
        raise FlameError(
            f"{file} has the word {found[0]}, and may only read. If that is a name, quote it."
        )
