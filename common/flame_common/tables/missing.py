"""Which cells are missing: the usual spellings, and a study's own codes."""

from collections.abc import Collection, Mapping, Sequence
from string import ascii_letters

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flame_common.tables.arrays import TEXT, cell_text
from flame_common.tables.keys import find_columns
from flame_common.tables.numerals import Floats, Mask, read_numbers, to_mask

# "None" is absent, because it is a real result in many clinical columns, and "Na" is sodium.
MISSING_WORDS = frozenset(
    {"", "?", ".", "NA", "N/A", "N/a", "n/a", "N.A.", "n.a.", "NaN", "nan", "NAN", "<NA>", "NaT"}
    | {"NULL", "Null", "null", "(null)", r"\N"}
    # Stata's and SAS's tagged missing values
    | {f".{letter}" for letter in ascii_letters}
    # Excel's errors, and the commonest in its German, Dutch and Romance editions
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
    | {"#NV", "#N/B", "#N/D", "#WERT!", "#WAARDE!", "#VALEUR!", "#VALORE!", "#VALOR!", "#¡VALOR!"}
)
_USUAL = pa.array(sorted(MISSING_WORDS), TEXT)

# The codes of every column, or each named column's own and under "*" those of the rest.
Missing = Sequence[str] | Mapping[str, Sequence[str]]


class MissingCodes:
    def __init__(self, extra: Sequence[str]) -> None:
        texts = pa.array([cell_text(code) for code in extra], TEXT)
        self.words = pc.utf8_lower(texts)
        readings = read_numbers(texts)
        self.numbers: Floats = readings.values(".")[readings.is_number & ~readings.is_limit]

    def among(self, texts: pa.Array) -> Mask:
        """Return where the texts are spelled as a code is."""
        found = to_mask(pc.or_(texts.is_null(), pc.is_in(texts, _USUAL)))
        if len(self.words):
            found = found | to_mask(pc.is_in(pc.utf8_lower(texts), self.words))
        return found

    def among_numbers(self, values: Floats) -> Mask:
        return np.isin(values, self.numbers)


def codes_by_column(columns: Collection[str], missing: Missing) -> dict[str, MissingCodes]:
    own = missing if isinstance(missing, Mapping) else {"*": missing}
    codes = dict.fromkeys(columns, MissingCodes(own.get("*", ())))
    for name in own.keys() - {"*"}:
        codes |= dict.fromkeys(find_columns(columns, [name]), MissingCodes(own[name]))
    return codes
