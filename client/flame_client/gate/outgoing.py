"""What leaves the site, each payload with its entry for the audit log."""

import hashlib
from typing import Any

from flame_client.gate.audit import Entry, Sent
from flame_common.study import Settings

Outgoing = tuple[bytes, Entry]


def outgoing(payload: bytes, sent: Sent, **details: Any) -> Outgoing:
    sha256 = hashlib.sha256(payload).hexdigest()
    return payload, Entry(sent=sent, n_bytes=len(payload), sha256=sha256, **details)


def in_clear(answer: Settings, **details: Any) -> Outgoing:
    text = answer.model_dump_json()
    return outgoing(text.encode(), "clear text", text=text, **details)


def as_keys(answer: Settings, **details: Any) -> Outgoing:
    return outgoing(answer.model_dump_json().encode(), "keys", **details)
