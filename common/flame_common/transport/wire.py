"""Requests and replies as the content of Flower messages: JSON and one flat array."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from flame_common import __version__
from flame_common.computations import closed_list
from flame_common.data.schema import Schema
from flame_common.protocol.masking.circle import Circle, Masking
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Request, Setup, SumRequest
from flame_common.protocol.sums import Layout
from flame_common.study import MAX_SITES

MAX_MESSAGE_BYTES = 512 << 20


@dataclass(frozen=True)
class Order:
    """A request as a site receives it."""

    request: Request
    setup: Setup
    sites: int  # how many were asked, which sets each one's share of a sum's range
    content: bytes  # the request's digest
    circle: Circle | None
    masking: Masking | None
    layout: Layout  # of the answer; empty unless it is a sum

    @cached_property
    def question(self) -> bytes:
        """Equal for orders that ask the same thing of the same rows, in whatever run."""
        return digest(self.request.about.same_sites or self.content, self.setup.subject)


def _record_of(payload: bytes) -> ArrayRecord:
    return ArrayRecord({"flat": Array("uint8", (len(payload),), "flame", payload)})


def pack(payload: bytes) -> RecordDict:
    return RecordDict({"payload": _record_of(payload)})


def payload_of(content: RecordDict) -> bytes:
    """Raises KeyError if there is none."""
    if not isinstance(record := content["payload"], ArrayRecord):
        raise KeyError("payload")
    return record["flat"].data


def pack_order(
    request: Request, setup: Setup, sites: int, circle: Circle | None, masking: Masking | None
) -> RecordDict:
    fields: dict[str, Any] = {
        "version": __version__,
        "kind": type(request).__name__,
        "request": request.model_dump_json(),
        "setup": setup.text,
        "sites": sites,
        "circle": circle.text if circle else "",
        "masking": masking.model_dump_json() if masking else "",
    }
    payload = _record_of(safetensors.numpy.save(request.arrays))
    return RecordDict({"fields": ConfigRecord(fields), "payload": payload})


def unpack_order(content: RecordDict) -> Order:
    try:
        fields = {key: str(value) for key, value in content["fields"].items()}
        if fields["version"] != __version__:
            raise RefusalError(
                Reason.VERSION,
                f"The coordinator runs FLAME {fields['version']!r} and this site {__version__!r}. "
                "Install the coordinator's version.",
                subject=__version__,
            )
        payload, setup = payload_of(content), _parse_setup(fields["setup"])
        request = closed_list()[fields["kind"]].model_validate_json(fields["request"])
        circle = _parse_circle(fields["circle"]) if fields["circle"] else None
        request = request.model_copy(update={"arrays": safetensors.numpy.load(payload)})
        sites = len(circle.members) if circle else int(fields["sites"])
        if not 0 < sites <= MAX_SITES:
            raise ValueError(f"it is for {sites} sites")
        request.check(setup.inputs)
        return Order(
            request,
            setup,
            sites,
            digest(fields["kind"], fields["request"], payload),
            circle,
            Masking.model_validate_json(fields["masking"]) if circle else None,
            _checked_layout(request, setup.inputs),
        )
    except (LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise RefusalError(Reason.REQUEST, f"A request is malformed: {cause}") from None


def _checked_layout(request: Request, schema: Schema) -> Layout:
    """Before any of it is worked out. The layout also reads the arrays that give its shape."""
    layout = request.layout(schema) if isinstance(request, SumRequest) else Layout({})
    if any(size < 0 for summand in layout.summands.values() for size in summand.shape):
        raise ValueError("its answer has no shape")
    if layout.n_bytes > MAX_MESSAGE_BYTES:
        raise ValueError("its answer would not fit in a message")
    return layout


@lru_cache(maxsize=2)
def _parse_setup(text: str) -> Setup:
    return Setup.model_validate_json(text)


@lru_cache(maxsize=2)
def _parse_circle(text: str) -> Circle:
    return Circle.model_validate_json(text)
