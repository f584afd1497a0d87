"""What explaining a table gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.errors import FlameError
from flame_common.tables import value_key


def _number(value: float, sign: str = "") -> str:
    return format(value, sign + (".0f" if 1e4 <= abs(value) < 1e15 else ".5g"))


@dataclass(frozen=True)
class Explanation:
    """SHAP values of the fused probabilities: `base + values.sum(axis=1)` is `probabilities`.

    For another `kind` of outcome, the `classes` are the predictions' columns: each horizon's risk,
    or the one predicted number.
    """

    target: str
    classes: tuple[str, ...]
    cells: pd.DataFrame = field(repr=False)  # the patients' values in the model's columns
    changes: pd.DataFrame = field(repr=False)  # in histories: of some, since the first visit
    base: NDArray[np.float64]  # each class's mean probability in the background
    values: NDArray[np.float64] = field(repr=False)  # (patients, columns, classes)
    probabilities: NDArray[np.float64] = field(repr=False)
    predicted: NDArray[np.intp] = field(repr=False)  # positions among `classes`
    kind: str = "classes"

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def quantity(self, index: int) -> str:
        """What one of the `classes` holds, in words."""
        name = self.classes[index]
        return {
            "classes": f"probability of {self.target} = {name}",
            "survival": f"risk of {self.target} by {name.removeprefix('risk_')}",
            "continuous": f"predicted {self.target}",
        }[self.kind]

    def indexed_by(self, index: pd.Index) -> "Explanation":
        return replace(self, cells=self.cells.set_axis(index), changes=self.changes.set_axis(index))

    def stated(self, rows: Sequence[int], columns: Sequence[int]) -> list[str]:
        """For pairs of positions, the patient's value, as in "MMSE = 18"."""
        names, texts = self.columns, []
        for row, column in zip(rows, columns, strict=True):
            name, cell = names[column], self.cells.iat[row, column]
            if pd.isna(cell):
                texts.append(f"{name} is missing")
                continue
            text = f"{name} = {_number(cell) if isinstance(cell, float) else cell!s}"
            change = self.changes[name].iat[row] if name in self.changes else 0
            if isinstance(change, float) and abs(change) > 0:
                text += f" ({_number(change, '+')} since the first visit)"
            texts.append(text)
        return texts

    def of_class(self, label: object) -> pd.DataFrame:
        """What each column adds to each patient's probability of one class."""
        keys = [value_key(name) for name in self.classes]
        if (key := value_key(str(label))) not in keys:
            raise FlameError(f"'{label}' is not one of the classes: {', '.join(self.classes)}.")
        return pd.DataFrame(self.values[..., keys.index(key)], self.cells.index, self.columns)

    def importance(self) -> pd.Series:
        """Each column's mean absolute value over the patients and classes, largest first."""
        means = pd.Series(np.abs(self.values).mean(axis=(0, 2)), self.columns)
        return means.sort_values(ascending=False, kind="stable")

    def reasons(self, most: int = 3) -> pd.DataFrame:
        """The values that move each patient's predicted class most, up or down, and by how much."""
        rows = range(len(self.values))
        own = self.values[rows, :, self.predicted]
        # A number's unit may be so large that all its effects are tiny.
        size = abs(self.base[0]) if self.kind == "continuous" else 1
        decimals = max(3, 2 - int(np.floor(np.log10(size or 1))))
        table: dict[str, object] = {}
        for rank, columns in enumerate(np.argsort(-np.abs(own), kind="stable").T[:most], 1):
            effects = own[rows, columns].round(decimals)
            table[f"reason_{rank}"] = np.where(effects == 0, "", self.stated(rows, columns))
            table[f"effect_{rank}"] = np.where(effects == 0, np.nan, effects)
        return pd.DataFrame(table, self.cells.index)
