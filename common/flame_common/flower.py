"""Every use of Flower's private parts. Check this file when the pin on `flwr` moves."""

from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from google.protobuf.message import DecodeError

__all__ = ["COORDINATOR_NODE", "Run", "begin_run", "from_bytes", "set_message_id", "to_bytes"]

COORDINATOR_NODE = 1


def begin_run(run_id: int) -> Run:
    """Let this process create messages, as Flower's own runtimes do before a ServerApp starts."""
    TaskIdentity.run_id = TaskIdentity.task_id = run_id
    TaskIdentity.node_id = COORDINATOR_NODE
    return Run.create_empty(run_id)


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def to_bytes(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def from_bytes(data: bytes) -> Message:
    """Raises ValueError if `data` is no Flower message."""
    try:
        return message_from_proto(MessageProto.FromString(data))
    except (DecodeError, TypeError) as error:
        raise ValueError("not a Flower message") from error
