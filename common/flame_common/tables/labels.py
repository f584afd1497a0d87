"""Value labels: the words that SPSS and Stata show in place of a column's codes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flame_common.tables.arrays import cell_text, encode, float_or_text, text_array
from flame_common.tables.missing import MissingCodes
from flame_common.tables.numerals import read_numbers

Labels = Mapping[Any, str]


def with_labels(
    column: pa.Array, labels: Labels, missing: MissingCodes, *, as_text: bool
) -> tuple[pa.Array, str]:
    """Return the column as its program shows it, or as numbers if it is a scale, and a remark.

    A study's missing codes may name either a code or its label.
    """
    distinct, positions = encode(float_or_text(column, as_text=True))
    codes = distinct.to_pylist()
    by_code = {cell_text(code): label.strip() for code, label in labels.items() if label.strip()}
    shown = text_array(by_code.get(code, code) for code in codes)
    absent = missing.among(distinct) | missing.among(shown)
    absent |= missing.among_numbers(read_numbers(distinct).values("."))
    present = [code for code, is_absent in zip(codes, absent, strict=True) if not is_absent]
    labelled = [code for code in present if code in by_code]
    is_scale = not as_text and len(labelled) < len(present)
    column = pc.if_else(absent, None, distinct if is_scale else shown).take(positions)
    if not (is_scale and labelled):
        return column, ""
    # Only some values have labels, as the ends of a pain score do. A code such as 999 that nobody
    # declared missing has the same shape, so the user is shown the highest.
    last = max(labelled, key=lambda code: (len(code), code))
    return column, f"read by its codes, as only some have labels ({last} is '{by_code[last]}')"
