"""Clinical tables, as people save them, read into frames of float64 and text columns."""

from flame_common.tables.cells import CleanTable, clean_frame
from flame_common.tables.keys import column_key, find_column, find_columns, value_key
from flame_common.tables.numerals import to_numbers
from flame_common.tables.reader import read_table
from flame_common.tables.reading import Reading

__all__ = [
    "CleanTable",
    "Reading",
    "clean_frame",
    "column_key",
    "find_column",
    "find_columns",
    "read_table",
    "to_numbers",
    "value_key",
]
