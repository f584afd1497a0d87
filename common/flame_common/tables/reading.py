"""What is settled before a table is read, so that its cells need not show it."""

from dataclasses import dataclass, replace
from typing import Literal

DecimalMark = Literal["point", "comma", "either"]


@dataclass(frozen=True)
class Reading:
    # The decimal mark in a number such as 1,100. With "either", no mark separates thousands.
    decimal: DecimalMark | None = None
    # No row decides how another is read, or whether the file can be. Differential privacy needs
    # that. A column is still float64 only if all its cells are plain numbers, but such a cell has
    # the same `value_key` and the same value in `to_numbers` whichever type its column has.
    isolating: bool = False
    ids: tuple[str, ...] = ()  # text columns in which 1.100 is no number

    @property
    def mark(self) -> DecimalMark | None:
        """None where the table's cells are to show it."""
        return self.decimal or ("either" if self.isolating else None)

    @property
    def again(self) -> "Reading":
        """For cells that were read once already, or that a program spelt."""
        return replace(self, decimal="point") if self.mark else self


ORDINARY = Reading()
