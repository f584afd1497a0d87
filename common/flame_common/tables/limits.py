"""The largest table that is read. Each limit is checked before the memory for it is taken."""

from flame_common.errors import FlameError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
MAX_BYTES = 4_000_000_000
# Real tables pack to a fifth, and the most repetitive to a fiftieth.
MAX_PACKING = 200
ANY_PACKING_BYTES = 200_000_000
# A sheet takes memory for its empty cells too, up to its last row and column.
MAX_SPAN_PER_CELL = 50
ANY_SPAN_CELLS = 10_000_000


def check_shape(source: str, rows: int, columns: int) -> None:
    for count, limit, noun in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise FlameError(
                f"{source} has {count:,} {noun}, and the limit is {limit:,}. "
                "Export only the rows and columns that the study needs."
            )


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise FlameError(
            f"{source} holds more than the limit of {MAX_BYTES / 1e9:g} GB. "
            "Export only the rows and columns that the study needs."
        )


def check_unpacked(source: str, packed: int, unpacked: int) -> None:
    check_bytes(source, unpacked)
    if unpacked > max(ANY_PACKING_BYTES, MAX_PACKING * packed):
        raise FlameError(
            f"{source} unpacks to more than the limit of {MAX_PACKING} times its size. "
            "If it is a table, save it as plain CSV."
        )
