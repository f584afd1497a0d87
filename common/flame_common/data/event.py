"""Which of two classes is the event, whose risk, sensitivity and curves the figures give."""

import re
from collections.abc import Sequence

_ABSENCE = re.compile(
    r"(0|no|non|not|n|none|false|negative|absent|healthy|well|control|normal|alive|survived"
    r"|benign|stable|cn)(?![^\W_])"
)
_PRESENCE = re.compile(r"(yes|y|true|positive|present)(?![^\W_])")


def event_among(classes: Sequence[str], counts: Sequence[float]) -> str | None:
    """As the labels say, or else the rarer class. None with more than two classes."""
    if len(classes) != 2:
        return None
    for candidates in (
        [name for name in classes if not _ABSENCE.match(name.casefold())],
        [name for name in classes if _PRESENCE.match(name.casefold())],
    ):
        if len(candidates) == 1:
            return candidates[0]
    return classes[0] if counts[0] < counts[1] else classes[1]
