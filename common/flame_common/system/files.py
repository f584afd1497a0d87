"""Writing so that a crash or a full disk leaves the old file or the new one, never a part."""

import os
from pathlib import Path

from flame_common.errors import FlameError


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    draft = path.with_name(f".{path.name}.draft")
    mode = 0o600 if private else 0o666
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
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
