"""The first request of a study and its last."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, JsonValue

from flame_common.data.schema import Schema
from flame_common.protocol.requests import ModelRequest, PlainRequest
from flame_common.study import Settings

# All that may come with the model, beside its own files.
RESULT_FILES = (
    "report.html",
    "metrics.json",
    "study.yaml",
    "rounds.jsonl",
    "odds_ratios.csv",
    "hazard_ratios.csv",
    "coefficients.csv",
    "table1.csv",
)
MAX_RESULT_BYTES = 16 << 20
_RESULT = "results/"


class Proposal(Settings):
    """What an operator is told of a study, beyond the cohort's settings."""

    partners: tuple[str, ...] = ()  # none if the runtime does not know the sites' names
    analysis: dict[str, JsonValue] = Field({})  # the other settings that are not defaults


class Hello(PlainRequest):
    """Who are you? Answered with an `Identity`."""

    discloses = "the site's name and public key"

    proposal: Proposal = Proposal()


class Deliver(ModelRequest):
    """Here is the final model, and perhaps the results. Answered with a `Receipt`."""

    discloses = "a receipt for the model"
    held_out_may_answer = True

    def with_results(self, files: Mapping[str, bytes]) -> Self:
        arrays = {_RESULT + name: np.frombuffer(data, np.uint8) for name, data in files.items()}
        return self.model_copy(update={"arrays": self.arrays | arrays})

    @property
    def results(self) -> dict[str, bytes]:
        carried = (name for name in self.arrays if name.startswith(_RESULT))
        return {name.removeprefix(_RESULT): self.arrays[name].tobytes() for name in carried}

    def check(self, schema: Schema) -> None:
        super().check(schema)
        for name, data in self.results.items():
            if name not in RESULT_FILES or len(data) > MAX_RESULT_BYTES:
                raise ValueError("a file of its results has an unknown name, or is too large")


class Receipt(Settings):
    pass
