"""Which of two classes is the event, whose sensitivity and curves the report gives."""

import re

from flame_server.storage.record import Json

_ABSENCE = re.compile(
    r"(0|no|non|not|n|none|false|negative|absent|healthy|well|control|normal|alive|survived"
    r"|benign|stable|cn)(?![^\W_])"
)
_PRESENCE = re.compile(r"(yes|y|true|positive|present)(?![^\W_])")


def event_of(metrics: Json) -> str | None:
    """As the labels say, or else the rarer class in training. None with more than two classes."""
    classes: list[str] = metrics["classes"]
    if len(classes) != 2:
        return None
    for candidates in (
        [name for name in classes if not _ABSENCE.match(name.casefold())],
        [name for name in classes if _PRESENCE.match(name.casefold())],
    ):
        if len(candidates) == 1:
            return candidates[0]
    first, second = metrics["rows"]["train"]
    return classes[0] if first < second else classes[1]
