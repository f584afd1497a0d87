"""The closed list of what a coordinator may ask a site, and the shape of each answer."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from flame_common.columns import Kind
from flame_common.limits import MAX_FEATURES, MAX_LEVELS
from flame_common.model import Model
from flame_common.schema import Category, Number, Schema
from flame_common.splits import Part
from flame_common.study import MAX_CLASSES, CohortSettings, Settings
from flame_common.study.network import TrainingSettings
from flame_common.sums import COUNT, MOMENT, REAL, UPDATE, Layout, Summand, Totals


class Setup(Settings):
    """Sent with every request, so a site that restarts needs no catching up."""

    run: str = Field(pattern="^[0-9a-f]{32}$")
    cohort: CohortSettings
    inputs: Schema = Schema(classes=(), features=())

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def subject(self) -> str:
        """All but the run's id, which is random."""
        return self.model_dump_json(exclude={"run"})


class Request(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    message_type: ClassVar[str] = "query"

    # Under differential privacy: whose budget pays. None for a request that ε cannot cover.
    part: ClassVar[Part | None] = None

    arrays: dict[str, np.ndarray] = Field({}, exclude=True, repr=False)
    noise: float = Field(0, ge=0)  # that each site adds, in units of `sensitivity`

    def sensitivity(self, schema: Schema) -> float:
        """The most that one patient can move the answer, in the Euclidean norm."""
        raise NotImplementedError


class Hello(Request):
    """Who are you? Answered with an `Identity`."""


class MakeOffer(Request):
    """Get ready for a masked sum. Answered with an `Offer`."""


class Unmask(Request):
    """These sites answered the sum. Answered with an `Unmasking`."""

    survivors: tuple[str, ...]
    next_nonce: str


class Describe(Request):
    """What does your table hold? Answered with a `Description`."""


class ColumnDescription(Settings):
    kind: Kind
    levels: tuple[str, ...] = Field((), max_length=MAX_LEVELS)  # that enough patients share


class Description(Settings):
    id: str | None
    labels: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    columns: dict[str, ColumnDescription] = Field(max_length=MAX_FEATURES)
    ignored: tuple[str, ...]  # which of the study's `ignore` names the table has
    min_sites: int = Field(ge=1)


class Notify(Request):
    """For your operator: how the sites' tables disagree. Answered with a `Receipt`."""

    unshared: tuple[str, ...]  # columns that are left out although half of the sites have them
    coded_apart: dict[str, tuple[str, ...]]  # columns, each with all sites' levels or labels


class ModelRequest(Request):
    """A request whose arrays are a model's files."""

    @classmethod
    def carrying(cls, model: Model, **fields: Any) -> Self:
        files = model.to_files()
        return cls(arrays={n: np.frombuffer(data, np.uint8) for n, data in files.items()}, **fields)

    def model(self) -> Model:
        return self._model

    def fits(self, schema: Schema) -> bool:
        return self._model.manifest.inputs == schema

    @cached_property
    def _model(self) -> Model:
        return Model.from_files({name: data.tobytes() for name, data in self.arrays.items()})


class Deliver(ModelRequest):
    """Here is the final model. Answered with a `Receipt`."""


class Receipt(Settings):
    pass


class SumRequest(Request):
    """A request whose answers the coordinator only adds up."""

    # The summand whose cells can rest on a few patients, and so always gets the gate's noise.
    cells: ClassVar[str | None] = None

    # Once validation rows have made their choices, members also train on them.
    refit: bool = False

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        raise NotImplementedError

    def layout(self, schema: Schema) -> Layout:
        return Layout(self.summands(schema))


class Census(SumRequest):
    """Rows by part and class, and the first moments and level counts of the training rows."""

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        numbers = sum(isinstance(feature, Number) for feature in schema.features)
        levels = sum(len(f.levels) for f in schema.features if isinstance(f, Category))
        return {
            "rows": Summand(COUNT, (len(Part), len(schema.classes))),
            "unlabelled": Summand(COUNT),
            "unknown_labels": Summand(COUNT),
            "present": Summand(COUNT, (len(schema.features),)),
            "totals": Summand(MOMENT, (numbers,)),
            "level_counts": Summand(COUNT, (levels,)),
            # Mistakes of the best rule on each feature alone, and of always guessing one class.
            "rule_errors": Summand(COUNT, (len(schema.features),)),
            "guess_errors": Summand(COUNT),
        }


class Spread(SumRequest):
    """Deviations of each numeric feature from `centre`, and their squares."""

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = self.arrays["centre"].shape
        return {
            "present": Summand(COUNT, shape),
            "deviations": Summand(MOMENT, shape),
            "squares": Summand(MOMENT, shape),
        }


class CountBelow(SumRequest):
    """For each numeric feature (first axis), the training values at or below each of `cuts`."""

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        shape = self.arrays["cuts"].shape
        return {"present": Summand(COUNT, shape[:1]), "below": Summand(COUNT, shape)}


class Validate(SumRequest):
    """How the network with `weights` does on the validation rows."""

    message_type: ClassVar[str] = "evaluate"

    network: TrainingSettings

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        n_classes = len(schema.classes)
        return {
            "confusion": Summand(COUNT, (n_classes, n_classes)),
            "log_losses": Summand(REAL, (n_classes,)),
        }


class Train(Validate):
    """Validate `weights`, then train from them: one round trip serves both.

    Every trained quantity is multiplied by the site's share of the federation's training rows.
    SCAFFOLD also sends the global `variate`.
    """

    message_type: ClassVar[str] = "train"

    round: int = Field(ge=1)
    class_counts: tuple[int, ...]
    n_parameters: int
    with_validation: bool = True

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        summands = {
            **super().summands(schema),
            "rows": Summand(COUNT),
            "loss": Summand(REAL),
            "step_weight": Summand(REAL),
            "buffers": Summand(REAL, (len(self.arrays["weights"]) - self.n_parameters,)),
            "update": Summand(UPDATE, (self.n_parameters,)),
        }
        if self.network.strategy == "scaffold":
            summands["variate_update"] = Summand(UPDATE, (self.n_parameters,))
        return summands


Answer = Mapping[str, NDArray[Any] | float]
Ask = Callable[[SumRequest], Totals]  # all that a learner needs of a federation
