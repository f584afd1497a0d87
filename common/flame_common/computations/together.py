"""The requests of several models in one sum."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self, TypeVar

from pydantic import Field

from flame_common.computations import closed_list
from flame_common.data.schema import Schema
from flame_common.protocol.requests import Request, SumRequest, require
from flame_common.protocol.sums import Summand
from flame_common.study import MAX_SITES

T = TypeVar("T")
MAX_MODELS = MAX_SITES + 1  # a fold for each, and the delivered model


def prefixed(by_model: Mapping[int, Mapping[str, T]]) -> dict[str, T]:
    return {f"{model}/{name}": v for model, own in by_model.items() for name, v in own.items()}


def own_part(model: int, named: Mapping[str, T]) -> dict[str, T]:
    prefix = f"{model}/"
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}


class Together(SumRequest):
    """A request of one `kind` for each of several models, by the model's number."""

    discloses = "the answers for several models"

    kind: str
    fields: dict[int, str] = Field(min_length=1, max_length=MAX_MODELS)  # as JSON

    @classmethod
    def of(cls, requests: Mapping[int, SumRequest]) -> Self:
        return cls(
            kind=type(next(iter(requests.values()))).__name__,
            fields={model: request.model_dump_json() for model, request in requests.items()},
            arrays=prefixed({model: request.arrays for model, request in requests.items()}),
        )

    @property
    def about(self) -> type[Request]:
        return closed_list()[self.kind]

    @cached_property
    def requests(self) -> dict[int, SumRequest]:
        kind = self.about
        if not issubclass(kind, SumRequest) or kind is Together:
            raise ValueError(f"{self.kind} cannot be asked for several models")
        parsed = {model: kind.model_validate_json(text) for model, text in self.fields.items()}
        return {
            model: request.model_copy(update={"arrays": own_part(model, self.arrays)})
            for model, request in parsed.items()
        }

    def check(self, schema: Schema) -> None:
        for model, request in self.requests.items():
            require(0 <= model < MAX_MODELS)
            request.check(schema)

    def columns_read(self, schema: Schema) -> Sequence[str]:
        return [name for each in self.requests.values() for name in each.columns_read(schema)]

    def summands(self, schema: Schema) -> Mapping[str, Summand]:
        return prefixed({model: each.summands(schema) for model, each in self.requests.items()})
