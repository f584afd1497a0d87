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
    KEY = (
        "may hold several rows for a patient; its operator sees which column suggests it. Name "
        "the patient id with --id COL, or give --id none if every row is a different patient"
    )
    SENTINEL = (
        "has what looks like a code for a missing value in '{}'; its operator sees the value. "
        "List it under `missing`, or under `real_values` if it is a measurement"
    )
    CHANGED = (
        "has changed its table since the study began. Its operator must put the table back, or "
        "you must start a new run"
    )
    REQUEST = "could not read the request"
    NETWORK = "has not installed the network '{}'"
    DIVERGED = "withheld an update that had diverged"
    RANGE = "withheld values that are too large to add up"
    STUDY = "does not allow this study under its policy"
    APPROVAL = "has not approved this study"
    FORBIDDEN = "does not allow the column '{}' under its policy"
    COHORT = "has too few patients to take part under its policy"
    RULES = "does not allow these `include` rules under its policy; its operator has the details"
    SITE_FOLDS = "does not allow split.folds=sites; its policy needs `allow_site_folds: true`"
    SITES = "joins only sums of at least {} sites under its policy"
    UNMASKED = "requires secure aggregation under its policy"
    CELLS = "requires a privacy.cell_noise of at least {} under its policy"
    BUDGET = "has too little privacy budget left for this study, or needs a stricter ε or δ"
    SHARING = "needs privacy.noise=own under its policy, which lacks allow_shared_noise"
    MASKING = "refused a step of secure aggregation"
    REPEAT = "gave this sum before, with other sites"
    STATE = "has lost its state folder, or was restarted with another one"
    AUDIT = "cannot write its audit log"
    FAILED = "failed; its operator has the details"


class RefusalError(FlameError):
    """`subject` goes to the coordinator, so it must be something the coordinator sent or knows."""

    def __init__(self, reason: Reason, detail: str, subject: str = "") -> None:
        super().__init__(detail)
        self.reason = reason
        self.subject = subject

    def to_error(self) -> Error:
        return Error(_FLOWER_ERROR_CODE, json.dumps([self.reason.name, self.subject]))


def _parse(code: str | None) -> tuple[Reason, str] | None:
    try:
        name, subject = json.loads(code or "")
        return Reason[name], str(subject)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def reason_of(code: str | None) -> Reason | None:
    """None for an error that no site's gate wrote."""
    parsed = _parse(code)
    return parsed[0] if parsed else None


def explain(code: str | None) -> str:
    """Put the `reason` of a site's error in the admin's words. Free text is never shown."""
    if not (parsed := _parse(code)):
        return "is not connected, or was refused"
    return parsed[0].format("".join(filter(str.isprintable, parsed[1][:80])))


def earlier_sites(code: str | None) -> list[str]:
    """If the site has given this sum before, the sites that were in it."""
    parsed = _parse(code)
    return parsed[1].split("\0") if parsed and parsed[0] is Reason.REPEAT else []
