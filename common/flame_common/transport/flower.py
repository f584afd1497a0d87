"""Every use of Flower's private parts. Check this file when the pin on `flwr` moves."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto, recorddict_to_proto
from flwr.common.serde_utils import metadata_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.exit import add_exit_handler
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from google.protobuf.message import DecodeError

__all__ = [
    "COORDINATOR_NODE",
    "SITES_VARIABLE",
    "Run",
    "add_exit_handler",
    "begin_run",
    "count_simulated_nodes",
    "each_to_bytes",
    "from_bytes",
    "is_engine",
    "run_engine",
    "set_message_id",
    "simulated_sites",
    "to_bytes",
]

COORDINATOR_NODE = 1
SITES_VARIABLE = "FLAME_SIMULATED_SITES"


def begin_run(run_id: int) -> Run:
    """Let this process create messages, as Flower's own runtimes do before a ServerApp starts."""
    TaskIdentity.run_id = TaskIdentity.task_id = run_id
    TaskIdentity.node_id = COORDINATOR_NODE
    return Run.create_empty(run_id)


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def to_bytes(message: Message) -> bytes:
    (data,) = each_to_bytes([message])
    return data


def each_to_bytes(messages: Iterable[Message]) -> Iterator[bytes]:
    """As `message_to_proto` gives, but content that neighbours share is serialised once."""
    content, body = None, b""
    for message in messages:
        if message.has_error():
            yield message_to_proto(message).SerializeToString()
            continue
        if message.content is not content:
            content, body = message.content, _body(message.content)
        # Protobuf reads two messages laid end to end as one.
        yield MessageProto(metadata=metadata_to_proto(message.metadata)).SerializeToString() + body


def _body(content: RecordDict) -> bytes:
    """`recorddict_to_proto` would copy each array again at every level of nesting."""
    proto = MessageProto()
    proto.content.SetInParent()
    for key, record in content.items():
        if not isinstance(record, ArrayRecord):
            proto.content.MergeFrom(recorddict_to_proto(RecordDict({key: record})))
            continue
        items = proto.content.items.add(key=key).array_record.items
        for name, array in record.items():
            value = items.add(key=name).value
            value.dtype, value.stype, value.data = array.dtype, array.stype, array.data
            value.shape.extend(array.shape)
    return proto.SerializeToString()


def from_bytes(data: bytes) -> Message:
    """Raises ValueError if `data` is no Flower message."""
    try:
        return message_from_proto(MessageProto.FromString(data))
    except (DecodeError, TypeError, AttributeError) as error:  # the last for a value left unset
        raise ValueError("not a Flower message") from error


# The Simulation Engine.


def is_engine(grid: Grid) -> bool:
    return type(grid).__name__ == "InMemoryGrid"


def count_simulated_nodes(grid: Grid) -> int:
    """The engine starts the ServerApp, then registers its nodes, and only then loads Ray."""
    while "flwr.server.superlink.fleet.vce.backend.raybackend" not in sys.modules:
        time.sleep(0.02)
    return len(list(grid.get_node_ids()))


def simulated_sites(run_id: int) -> Path:
    """The file that lists each site's node config, since the engine gives a node only a number."""
    default = Path(tempfile.gettempdir(), f"flame-{run_id}", "sites.json")
    return Path(os.environ.get(SITES_VARIABLE, default))


def run_engine(server: ServerApp, client: ClientApp, nodes: int, resources: dict[str, Any]) -> None:
    """Deprecated in favour of `flwr run`, which leaves a SuperLink running."""
    from flwr.simulation import run_simulation  # imports Ray

    logging.getLogger("flwr").setLevel(logging.ERROR)
    run_simulation(server, client, nodes, backend_config={"client_resources": resources})
