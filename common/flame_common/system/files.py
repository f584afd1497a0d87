"""Writing so that a crash or a full disk leaves the old file or the new one, never a part."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from flame_common.errors import FlameError

# Windows cannot replace a file while a dashboard or a virus scanner has it open.
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 3) if os.name == "nt" else ()


def _replace(draft: Path, path: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    draft = path.with_name(f".{path.name}.draft")
    mode = 0o600 if private else 0o666
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, path)
    except OSError as error:
        if draft.is_file():
            draft.unlink()
        raise FlameError(f"Cannot write {path}: {error.strerror}.") from None


def is_vacant(path: Path) -> bool:
    """Whether a folder can be written there without touching anything."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def require_vacant(path: Path, flag: str) -> None:
    if not is_vacant(path):
        raise FlameError(f"{path} exists already, and is never overwritten. Give another {flag}.")


def safer_mode(secret: Path) -> str | None:
    """The mode to advise for a file that too many can read, or None."""
    if os.name != "posix":
        return None
    status = secret.stat()
    # Root lends a file to a service by giving it the service's group.
    is_lent = status.st_uid == 0 and status.st_gid != 0
    strangers = stat.S_IROTH if is_lent else stat.S_IROTH | stat.S_IRGRP
    if not status.st_mode & strangers:
        return None
    return "640" if is_lent else "600"
