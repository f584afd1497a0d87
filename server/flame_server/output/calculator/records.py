"""A request's JSON, as a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from flame_common.errors import FlameError
from flame_common.tables.numerals import FIRST_INEXACT

Cell = str | bool | int | float | None
MOST_BYTES, MOST_RECORDS, _MOST_CELLS, _MOST_KEYS, _LONGEST_TEXT = (
    8 << 20,
    10_000,
    10**6,
    10**4,
    1000,
)
_RECORDS = TypeAdapter(list[dict[str, Cell]])
_EXAMPLE = 'Send a JSON list of records, like [{"age": 71, "sex": "F"}].'


class TooLargeError(FlameError):
    pass


@dataclass(frozen=True)
class Records:
    columns: tuple[str, ...]
    rows: list[list[Cell]]

    @classmethod
    def parse(cls, body: bytes) -> "Records":
        try:
            records = _RECORDS.validate_json(body, strict=True)
        except ValidationError as error:
            raise FlameError(_complaint(error)) from None
        columns = tuple(dict.fromkeys(key for record in records for key in record))
        for count, most, what in (
            (len(records), MOST_RECORDS, "records"),
            (len(columns), _MOST_KEYS, "different keys"),
            (len(records) * len(columns), _MOST_CELLS, "cells"),
        ):
            if count > most:
                raise TooLargeError(f"The request has {count:,} {what}. Send {most:,} at most.")
        for number, record in enumerate(records, 1):
            for key, cell in record.items():
                if max(len(key), len(str(cell))) > _LONGEST_TEXT:
                    raise TooLargeError(
                        f"'{key[:50]}' in record {number} is too long. "
                        f"Keep names and values within {_LONGEST_TEXT:,} characters."
                    )
        return cls(columns, [[record.get(key) for key in columns] for record in records])

    def frame(self) -> pd.DataFrame:
        """Columns of numbers need no reading. The rest are read as they would be from a file."""
        cells, names = np.array(self.rows, object), np.array(self.columns, object)
        is_plain = np.array([all(map(_is_plain, column)) for column in cells.T], bool)
        numbers = pd.DataFrame(cells[:, is_plain].astype(np.float64), columns=names[is_plain])
        others = pd.DataFrame(cells[:, ~is_plain], columns=names[~is_plain], dtype=object)
        return pd.concat([numbers, others], axis=1)


def _is_plain(cell: Cell) -> bool:
    return cell is None or type(cell) is float or (type(cell) is int and abs(cell) < FIRST_INEXACT)


def _complaint(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    match first["loc"]:
        case (int(position), str(key), *_):
            return f"'{key[:50]}' in record {position + 1} must be a number, text or null."
        case (int(position),):
            return f"Item {position + 1} of the list is no record. {_EXAMPLE}"
    return f"{first['msg']}. {_EXAMPLE}"
