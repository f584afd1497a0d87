"""What every request has in common. `flame_common.computations` holds them all."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from flame_common.data.manifest import MANIFEST, Manifest
from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.protocol.sums import Bound, Layout, Measured, Summand, Totals
from flame_common.study import CohortSettings, Settings

MAX_LOSS = 6.0  # a row's log loss counts up to here: a probability of 1 in 400


class Scope(Settings):
    """Whose rows are learnt from, so that no total rests on a few patients."""

    # The strictest of the sites' policies.
    min_patients: int = Field(5, ge=1)
    min_sites: int = Field(1, ge=1)
    # The most rows of one patient that are trained or validated on. Noise grows in proportion.
    rows_a_patient: int = Field(1, ge=1)
    # Positions of the classes with too few training patients. Their rows are only tested on.
    rare_classes: tuple[int, ...] = ()
    # Those with too few validation patients to join the refit, which less the first fit is them.
    thin_classes: tuple[int, ...] = ()
    # The folds that have a model. With 1, that model is the one delivered: there is one split.
    folds: int = Field(0, ge=0)
    fold_sites: tuple[str, ...] = ()  # with `split.folds=sites`, the hospital that each leaves out
    # Under ε, preprocessing's share of the training patients' budget. It was fixed until 0.2.0.
    spent: float = Field(0.24, ge=0, lt=1)

    @property
    def min_rows(self) -> float:
        """A noisy count of rows that passes this shows `min_patients` patients."""
        return (self.min_patients - 0.5) * self.rows_a_patient


class Setup(Settings):
    """Sent with every request, so a site that restarts needs no catching up."""

    run: str = Field(pattern="^[0-9a-f]{32}$")
    cohort: CohortSettings
    inputs: Schema = Schema(classes=(), features=())
    scope: Scope = Scope()

    @model_validator(mode="after")
    def _check_outcome(self) -> Self:
        if self.cohort.privacy.epsilon and self.inputs.scored:
            raise ValueError("the sensitivities under ε hold only for classes")
        return self

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def subject(self) -> str:
        """All but the run's id, which is random."""
        return self.model_dump_json(exclude={"run"})

    @property
    def reading(self) -> CohortSettings:
        """The cohort's settings, with a kind of outcome that the sites' tables have shown."""
        if not self.inputs.scored or self.cohort.outcome.stated_kind:
            return self.cohort
        outcome = self.cohort.outcome.model_copy(update={"kind": self.inputs.scored.kind})
        return self.cohort.model_copy(update={"outcome": outcome})

    @property
    def cell_noise(self) -> float:
        """The standard deviation of the noise in a total to which a row adds at most 1."""
        return self.cohort.privacy.cell_noise * self.scope.rows_a_patient

    def noise(self, summand: Summand, influence: Bound = 0) -> Bound:
        """That in each number of a summand's total. `influence` is a measured summand's bound."""
        unit = self.cohort.privacy.cell_noise if summand.by_patient else self.cell_noise
        return unit * summand.noise * (influence if summand.bound is None else summand.bound)

    def without_noise(self) -> "Setup":
        """For sums that never leave the place where they are made."""
        privacy = self.cohort.privacy.model_copy(update={"cell_noise": 0.0, "epsilon": None})
        cohort = self.cohort.model_copy(update={"privacy": privacy})
        return Setup(run=self.run, cohort=cohort, inputs=self.inputs, scope=self.scope)


class Request(Settings):
    """A request that does not describe itself cannot be made."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    message_type: ClassVar[str] = "query"

    discloses: ClassVar[str] = ""  # what the answer holds, for the operator's audit summary
    held_out_may_answer: ClassVar[bool] = False
    # A run's sums with one name here are over the same sites, or their difference is a site's part.
    same_sites: ClassVar[str] = ""
    # Under differential privacy: whose budget pays. None for a request that ε cannot cover.
    part: ClassVar[Part | None] = None

    arrays: dict[str, np.ndarray] = Field(default_factory=dict, exclude=True, repr=False)
    noise: float = Field(0, ge=0)  # under ε, what each site adds, in units of `sensitivity`

    def model_post_init(self, context: Any) -> None:
        if not self.discloses:
            raise TypeError(f"{type(self).__name__} does not say what it discloses.")

    @property
    def about(self) -> type["Request"]:
        """The kind of request that the audit log names, and whose rules apply."""
        return type(self)

    @abstractmethod
    def check(self, schema: Schema) -> None:
        """Raise ValueError or KeyError unless the arrays and lists fit the study."""

    @abstractmethod
    def columns_read(self, schema: Schema) -> Sequence[str]:
        """Those that the answer is computed from, besides the target."""

    def sensitivity(self, schema: Schema) -> float:
        """Under ε, the most that one patient can move the answer, in the Euclidean norm."""
        raise NotImplementedError


def require(is_sound: Any) -> None:
    if not is_sound:
        raise ValueError("its arrays do not fit the study")


def require_shape(values: Any, kinds: str, *shape: int | None) -> None:
    """`kinds` are NumPy's letters for types, and a size of None may be any."""
    array = np.asarray(values)
    require(array.dtype.kind in kinds and array.ndim == len(shape))
    require(all(size in (None, found) for size, found in zip(shape, array.shape, strict=True)))


class PlainRequest(Request):
    """A request with no arrays, which reads no feature."""

    def check(self, schema: Schema) -> None:
        require(not self.arrays)

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return ()


class Packable(Protocol):
    def to_files(self) -> dict[str, bytes]: ...


class ModelRequest(Request):
    """A request whose arrays are a model's files. `Model.carried_by` opens them."""

    @classmethod
    def carrying(cls, model: Packable, **fields: Any) -> Self:
        files = model.to_files()
        return cls(arrays={n: np.frombuffer(data, np.uint8) for n, data in files.items()}, **fields)

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.parse(self.arrays[MANIFEST].tobytes())

    def check(self, schema: Schema) -> None:
        if self.manifest.inputs != schema:
            raise ValueError("its model uses other features than its study")

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return schema.feature_names


class SumRequest(Request):
    """A request whose answers the coordinator only adds up."""

    # Once validation rows have made their choices, members also train on them.
    refit: bool = False

    @abstractmethod
    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        """The answer's arrays, each with what one patient can add to it."""

    def layout(self, schema: Schema) -> Layout:
        return Layout(self.summands(schema))

    def withholding(self, is_forbidden: Callable[[str], bool]) -> Self:
        """The request without the forbidden columns that it can do without."""
        return self


class FeatureSum(SumRequest):
    """A sum over the study's features."""

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return schema.feature_names


Answer = Mapping[str, Bound | Measured]
Ask = Callable[[SumRequest], Totals]  # all that a learner needs of a federation
