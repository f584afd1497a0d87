"""What a member of the ensemble is, and what it is given to fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from flame_common.computations.validation import Validation
from flame_common.data.manifest import Manifest
from flame_common.data.schema import Schema
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_common.protocol.requests import Ask, Setup
from flame_common.study import Study

Arrays = dict[str, NDArray[Any]]
Counts = Mapping[str, tuple[int, ...]]  # of rows, by part and then class
T = TypeVar("T")


@dataclass(frozen=True)
class Reference:
    """Rows that the coordinator itself may train on: its own table, or a simulation's pool."""

    source: str
    table: pd.DataFrame
    labels: NDArray[np.intp]
    # Pooled rows that are also the sites' validation rows: off limits until fusion is settled.
    held_out: NDArray[np.bool_]


@dataclass(frozen=True)
class Task:
    """A study, and a source of sums over its rows: a federation, a site, or saved predictions."""

    ask: Ask
    setup: Setup
    study: Study
    rows: Counts  # under ε only "train", with noise
    sites: int = 1
    id: str | None = None
    reference: Reference | None = None
    say: Callable[[str], None] = lambda text: None
    fold_rows: tuple[Counts, ...] = ()  # the `rows` of each fold that is to have a model
    # Where this is one of the models of a cross-validation: the study's own task.
    parent: "Task | None" = None
    _found: dict[object, Any] = field(default_factory=dict, init=False)

    @property
    def whole(self) -> "Task":
        """Settings that follow from the cohort's size are the delivered model's in every fold."""
        return self.parent or self

    def shared(self, find: Callable[["Task"], T], key: object = None) -> T:
        """Find what depends on no patient's label once, for all folds.

        That is quicker, and there are no sums over each fold to subtract or to average.
        """
        if (key := key or find) not in (found := self.whole._found):
            found[key] = find(self.whole)
        return cast(T, found[key])

    @property
    def schema(self) -> Schema:
        return self.setup.inputs

    @property
    def can_validate(self) -> bool:
        return any(self.rows.get("validation", ()))

    def class_counts(self, *, refit: bool = False) -> tuple[int, ...]:
        """The rows of each class that are learnt from."""
        counts, scope = np.array(self.rows["train"]), self.setup.scope
        if refit:
            added = np.array(self.rows["validation"])
            added[list(scope.thin_classes)] = 0
            counts += added
        counts[list(scope.rare_classes)] = 0
        return tuple(counts.tolist())

    @property
    def refits(self) -> bool:
        """Whether validation rows join the refit. Those of one class alone would only tilt it."""
        if not (self.study.fusion.refit and self.can_validate):
            return False
        added = np.subtract(self.class_counts(refit=True), self.class_counts())
        if self.schema.scored:
            return not self.setup.scope.thin_classes
        return bool(np.count_nonzero(added) > 1)

    @cached_property
    def privacy_plan(self) -> PrivacyPlan | None:
        study = self.study
        return PrivacyPlan(study, self.setup.scope.spent) if study.privacy.epsilon else None

    @property
    def epsilon_noise(self) -> float:
        """That of a single release which spends a part's whole ε; 0 without one."""
        return self.privacy_plan.whole if self.privacy_plan else 0.0


class Progress(BaseModel):
    rounds: int = 0  # requests made
    steps: int = 0  # that the model holds: those that were answered, less any taken back
    best_step: int = 0
    best_score: float | None = None
    best_loss: float | None = None


class MemberState(BaseModel):
    """All that a member needs to go on after an interruption.

    It is saved while the next round runs, so a member replaces its arrays and never changes them.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    stage: Literal["fitting", "fitted", "refitted"] = "fitting"
    progress: Progress = Field(default_factory=Progress)
    summary: dict[str, int | float | str] = {}  # for metrics.json
    arrays: dict[str, np.ndarray] = Field({}, exclude=True)
    file: bytes | None = Field(None, exclude=True)


@dataclass(frozen=True)
class Round:
    """A line of the run's log. With `saves`, the state is fit to resume from."""

    phase: str
    number: int = 1
    saves: bool = False
    train_loss: float | None = None
    validation: Validation | None = None  # of the model that the round started from
    figures: Mapping[str, float] = field(default_factory=dict)


class Predictor(Protocol):
    """For another outcome than classes it needs `scores` too, with the same signature."""

    def probabilities(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]: ...


class Member(ABC):
    name: ClassVar[str]
    file: ClassVar[str]  # in a model's folder
    reads_visits: ClassVar[bool] = False
    is_standardised: ClassVar[bool] = True  # or else it reads `Schema.tree_inputs`

    @abstractmethod
    def is_wanted(self, study: Study) -> bool: ...

    @abstractmethod
    def fit(self, task: Task, state: MemberState) -> Iterator[Round]:
        """Learn from the training rows, going on from `state`, and leave the result in its file."""

    def refit(self, task: Task, state: MemberState) -> Iterator[Round]:
        """Validation rows have made their choices, so with `task.refits` learn from them too."""
        return iter(())

    def averaged(self, task: Task, files: Sequence[bytes]) -> bytes | None:
        """A file whose scores are the mean of the folds', if that beats one fit to all rows."""
        return None

    @abstractmethod
    def load(self, data: bytes, manifest: Manifest) -> Predictor:
        """Raise ValueError if the file is damaged."""

    def inputs(self, schema: Schema, table: pd.DataFrame, source: str) -> NDArray[np.float32]:
        encode = schema.network_inputs if self.is_standardised else schema.tree_inputs
        return encode(table, source)

    def cost(self, predictor: Any, n_inputs: int) -> float:
        """Rough seconds for a row, from the size. A clock would make explanations vary."""
        return 4e-9 * n_inputs

    def is_class_balanced(self, study: Study) -> bool:
        return False

    def planned_rounds(self, task: Task) -> int | None:
        return None

    def warnings(self, task: Task) -> list[str]:
        return []
