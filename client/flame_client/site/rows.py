"""A site's table under a study's schema, and choices of its rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.outcomes.base import Observed, Targets
from flame_common.protocol.requests import Scope, Setup


@dataclass
class SiteTable:
    """Every row, encoded once for all the folds, parts and members."""

    frame: pd.DataFrame
    setup: Setup
    source: str

    @cached_property
    def network_inputs(self) -> NDArray[np.float32]:
        return self.setup.inputs.network_inputs(self.frame, self.source)

    @cached_property
    def tree_columns(self) -> NDArray[np.float32]:
        return self.setup.inputs.tree_columns(self.frame, self.source)


@dataclass
class Rows:
    """One part of a site's table, under the study's schema."""

    # A large site's table is too big to copy for every choice of rows, so each only points into it.
    site_table: SiteTable
    places: NDArray[np.intp]
    labels: NDArray[np.intp]  # position among the study's classes; -1 if it is none of them
    patients: NDArray[np.intp]
    # The time to the event, or the continuous target. Classes need none.
    values: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    folds: tuple["Rows", ...] = ()  # under cross-validation, the same rows fold by fold
    kept: dict[object, Any] = field(default_factory=dict, init=False)  # what answers reuse

    def __post_init__(self) -> None:
        if not len(self.values):
            self.values = np.full(len(self.labels), np.nan)

    @property
    def setup(self) -> Setup:
        return self.site_table.setup

    @property
    def source(self) -> str:
        return self.site_table.source

    def take(self, positions: NDArray[np.intp]) -> "Rows":
        chosen = self.places[positions], self.labels[positions], self.patients[positions]
        return Rows(self.site_table, *chosen, self.values[positions])

    def followed_by(self, other: "Rows") -> "Rows":
        return replace(
            self,
            folds=(),
            places=np.concatenate([self.places, other.places]),
            labels=np.concatenate([self.labels, other.labels]),
            patients=np.concatenate([self.patients, other.patients]),
            values=np.concatenate([self.values, other.values]),
        )

    def of_known_class(self) -> "Rows":
        return self.take(np.flatnonzero(self.labels >= 0)) if (self.labels < 0).any() else self

    def within(self, scope: Scope) -> "Rows":
        """Without the rare classes, and with at most so many of a patient's rows: their first,
        and others evenly spaced."""
        kept = (self.labels >= 0) & ~np.isin(self.labels, scope.rare_classes)
        counts, most = np.bincount(self.patients)[self.patients], scope.rows_a_patient
        if counts.max(initial=0) > most:
            number = pd.Series(self.patients).groupby(self.patients).cumcount().to_numpy()
            kept &= number * most % counts < most
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def column(self, name: str) -> pd.Series:
        return self.site_table.frame[name].iloc[self.places]

    def table(self) -> pd.DataFrame:
        """A new copy."""
        return self.site_table.frame.iloc[self.places]

    @property
    def file_positions(self) -> NDArray[np.intp]:
        return np.asarray(self.site_table.frame.index[self.places])

    @property
    def most_weight(self) -> float:
        """Of one patient's rows in a sum that scores. With no noise to bound, all count in full."""
        return self.setup.scope.rows_a_patient if self.setup.cell_noise else np.inf

    @property
    def observed(self) -> Observed:
        return Observed(self.labels, self.values)

    @cached_property
    def targets(self) -> Targets:
        return self.setup.inputs.outcome.targets(self.observed)

    @cached_property
    def network_inputs(self) -> NDArray[np.float32]:
        return self.inputs(standardised=True)

    @cached_property
    def tree_columns(self) -> NDArray[np.float32]:
        return self.site_table.tree_columns.take(self.places, axis=1)

    def inputs(self, *, standardised: bool) -> NDArray[np.float32]:
        """A new copy of the schema's `network_inputs`, or else of its `tree_inputs`."""
        if standardised:
            return self.site_table.network_inputs[self.places]
        return np.ascontiguousarray(self.site_table.tree_columns.take(self.places, axis=1).T)
