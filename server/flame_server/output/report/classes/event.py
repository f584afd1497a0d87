"""Which of two classes is the event, whose sensitivity and curves the report gives."""

from flame_common.data.event import event_among
from flame_server.storage.record import Json


def event_of(metrics: Json) -> str | None:
    """As the figures name it. Those of earlier releases do not, nor does an untested run."""
    named: str | None = (metrics.get("test") or {}).get("event")
    return named or event_among(metrics["classes"], metrics["rows"]["train"])
