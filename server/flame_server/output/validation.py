"""How a run's model was validated, in the words that every page and the terminal share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from flame_common.system.terminal import counted


@dataclass(frozen=True)
class Validation:
    kind: Literal["folds", "sites", "split", "held out"]
    folds: int = 0

    @property
    def is_crossed(self) -> bool:
        return bool(self.folds)

    @property
    def adjective(self) -> str:
        """Of the rows or figures."""
        return {"split": "test", "held out": "held-out"}.get(self.kind, "cross-validated")

    @property
    def name(self) -> str:
        return {
            "folds": f"{self.folds}-fold cross-validation",
            "sites": "leave-one-hospital-out cross-validation",
            "split": "a single split",
            "held out": "external validation",
        }[self.kind]

    @property
    def promise(self) -> str:
        return {
            "folds": "Each patient is scored by a model that never saw their outcome.",
            "sites": "Each hospital is scored by a model that the others trained.",
            "split": "The test rows decided nothing about the model.",
            "held out": "These hospitals took no part in training.",
        }[self.kind]

    def basis(self, scored: Mapping[str, Any], *, is_noisy: bool = False) -> str:
        """What some figures rest on, such as "on 200 test rows"."""
        rows, about = scored["rows"], "about " if is_noisy else ""
        if not self.is_crossed:
            return f"on {about}{counted(rows, f'{self.adjective} row')}"
        patients = counted(scored.get("patients", rows), "patient")
        repeats = f" ({counted(rows, 'row')})" if scored.get("patients", rows) != rows else ""
        return f"in {self.name} of {patients}{repeats}"


HELD_OUT = Validation("held out")


def validation_of(metrics: Mapping[str, Any]) -> Validation:
    """That behind `test`. A study with none that holds sites out is validated on those."""
    if not metrics.get("test") and metrics.get("held_out"):
        return HELD_OUT
    if not (folds := len(metrics.get("fold_rows") or ())):
        return Validation("split")
    return Validation("sites" if metrics.get("scope", {}).get("fold_sites") else "folds", folds)
