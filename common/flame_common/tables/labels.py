"""Value labels: the words that SPSS and Stata show in place of a column's codes."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flame_common.tables.arrays import cell_text, encode, exact_text, float_or_text, text_array
from flame_common.tables.missing import MissingCodes
from flame_common.tables.numerals import read_numbers
from flame_common.tables.reading import Reading

Labels = Mapping[Any, str]
_UNKNOWN = re.compile(r"-.*|9*[6-9]|([6-9])\1+")  # the usual codes for "refused" and the like


def with_labels(
    column: pa.Array, labels: Labels, missing: MissingCodes, *, as_text: bool, reading: Reading
) -> tuple[pa.Array, str]:
    """Return the column as its program shows it, or as numbers if it is a scale, and a remark.

    A study's missing codes may name either a code or its label.
    """
    spelt = exact_text if reading.mark else cell_text
    distinct, positions = encode(float_or_text(column, as_text=True, exact=bool(reading.mark)))
    codes = distinct.to_pylist()
    by_code = {spelt(code): label.strip() for code, label in labels.items() if label.strip()}
    shown = text_array(by_code.get(code, code) for code in codes)
    absent = missing.among(distinct) | missing.among(shown)
    absent |= missing.among_numbers(read_numbers(distinct).values("."))
    present = [code for code, is_absent in zip(codes, absent, strict=True) if not is_absent]
    labelled = [code for code in present if code in by_code]
    is_category = _name_categories(labels) if reading.isolating else labelled == present
    is_scale = not (as_text or is_category)
    column = pc.if_else(absent, None, distinct if is_scale else shown).take(positions)
    if not (is_scale and labelled):
        return column, ""
    # Only some values have labels, as the ends of a pain score do. A code such as 999 that nobody
    # declared missing has the same shape, so the user is shown the highest.
    last = max(labelled, key=lambda code: (len(code), code))
    return column, f"read by its codes, as only some have labels ({last} is '{by_code[last]}')"


def _name_categories(labels: Labels) -> bool:
    """Judge by the labels alone. A category's codes count up from 0 or 1 with no gap, whereas a
    scale has labels at its ends, or only for its missing values.
    """
    if any(isinstance(code, str) for code in labels):
        return True
    codes = set(map(cell_text, labels))
    first = end = 0 if "0" in codes else 1
    while str(end) in codes:
        codes.remove(str(end))
        end += 1
    return end - first > 1 and all(map(_UNKNOWN.fullmatch, codes))
