"""Requests and replies as the content of Flower messages: JSON and one flat array."""

from dataclasses import dataclass
from functools import lru_cache

import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from flame_common import __version__
from flame_common.refusals import Reason, RefusalError
from flame_common.requests import REQUESTS, Request, Setup

MAX_MESSAGE_BYTES = 512 << 20


@dataclass(frozen=True)
class Order:
    """A request with what a site needs to answer it."""

    request: Request
    setup: Setup
    sites: int  # how many were asked, which sets each one's share of a sum's range


def pack(payload: bytes, **fields: str | int | bytes) -> RecordDict:
    flat = Array("uint8", (len(payload),), "flame", payload)
    return RecordDict({"fields": ConfigRecord({**fields}), "payload": ArrayRecord({"flat": flat})})


def payload_of(content: RecordDict) -> bytes:
    return content.array_records["payload"]["flat"].data


def pack_order(order: Order) -> RecordDict:
    return pack(
        safetensors.numpy.save(order.request.arrays),
        version=__version__,
        kind=type(order.request).__name__,
        request=order.request.model_dump_json(),
        setup=order.setup.text,
        sites=order.sites,
    )


def unpack_order(content: RecordDict) -> Order:
    try:
        fields = {key: str(value) for key, value in content.config_records["fields"].items()}
        if fields["version"] != __version__:
            raise RefusalError(
                Reason.VERSION,
                f"The coordinator runs FLAME {fields['version']!r} and this site {__version__!r}. "
                "Install the coordinator's version.",
                subject=__version__,
            )
        request = REQUESTS[fields["kind"]].model_validate_json(fields["request"])
        request = request.model_copy(update={"arrays": safetensors.numpy.load(payload_of(content))})
        return Order(request, _parse_setup(fields["setup"]), max(1, int(fields["sites"])))
    except (KeyError, ValueError, safetensors.SafetensorError) as error:
        raise RefusalError(Reason.REQUEST, f"A request is malformed: {error!r}") from None


@lru_cache(maxsize=2)
def _parse_setup(text: str) -> Setup:
    return Setup.model_validate_json(text)
