"""`flame-client review` and `approve`: read the study that is waiting, and consent to it."""

import getpass
from pathlib import Path

from flame_client.gate.audit import AuditLog, locked
from flame_client.gate.outgoing import outgoing
from flame_client.gate.waiting import Waiting
from flame_common.errors import FlameError
from flame_common.study.file import update
from flame_common.system.terminal import log


def review(state: Path) -> None:
    Waiting.require(state)  # before the lock, which cannot explain a mistyped folder
    with locked(state):
        waiting = Waiting.require(state)
        log.info("%s", waiting.terms.describe(waiting.columns))
        update(waiting, seen=waiting.terms.digest).write(state)
    log.info("To consent, run `flame-client approve` with the same folders.")


def approve(state: Path, digest: str | None = None) -> None:
    """Only the study with this digest, or else the one that the operator has seen."""
    Waiting.require(state)
    with locked(state):
        waiting = Waiting.require(state)
        terms = waiting.terms
        if terms.digest != (digest or waiting.seen):
            raise FlameError(
                f"The study that is waiting is not the one with the digest {digest or waiting.seen}"
                ". Read it with `flame-client review`, and then approve it."
            )
        _, entry = outgoing(
            b"",
            "approval",
            study=terms.cohort.name,
            text=terms.model_dump_json(),
            consent=terms.digest,
            approver=_user(),
        )
        audit = AuditLog(state)
        list(audit.catch_up())
        audit.append(entry)
        Waiting.clear(state)
    log.info("%s", terms.describe(waiting.columns))
    log.info("Approved, and recorded in %s. The site joins within a minute.", audit.path)


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        return None
