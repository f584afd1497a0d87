"""Why a site gives no answer. Only a code leaves the site; the detail stays with its operator."""

import json
from enum import StrEnum

from flwr.app import Error

from flame_common.errors import FlameError

_FLOWER_ERROR_CODE = 1000  # clear of Flower's own codes


class Reason(StrEnum):
    """Each value finishes the sentence "Site X …" for the admin."""

    VERSION = "runs FLAME {}, and both sides need the same version"
    COLUMN = "has no column '{}'"
    TABLE = "cannot use its table; its operator has the details"
    REQUEST = "could not read the request"
    DIVERGED = "withheld an update that had diverged"
    RANGE = "withheld values that are too large to add up"
    FAILED = "failed; its operator has the details"


class RefusalError(FlameError):
    """`subject` goes to the coordinator, so it must be something the coordinator sent or knows."""

    def __init__(self, reason: Reason, detail: str, subject: str = "") -> None:
        super().__init__(detail)
        self.reason = reason
        self.subject = subject

    def to_error(self) -> Error:
        return Error(_FLOWER_ERROR_CODE, json.dumps([self.reason.name, self.subject]))


def explain(error: Error) -> str:
    """Put a site's error in the admin's words. Free text from a site is never shown."""
    try:
        name, subject = json.loads(error.reason or "")
        return Reason[name].format("".join(filter(str.isprintable, subject[:80])))
    except (ValueError, KeyError, TypeError):
        return f"gave no answer (Flower error {error.code})"
