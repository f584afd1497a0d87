"""The append-only, hash-chained record of everything that left the site.

The log is also the site's memory of which masks it has used and what privacy it has spent, so
those cannot disagree with what was really sent.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import lock_descriptor, unlock_descriptor

from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.study import Settings

LOG, HEAD, LOCK = "audit.jsonl", "audit.head", "lock"
# An approval is the one entry with which nothing leaves.
Sent = Literal["masked sum", "unmasked sum", "keys", "clear text", "refusal", "approval"]


class Charge(Settings):
    account: str  # one run under one split of the patients
    release: str  # equal for releases that have the same noise and the same content
    part: Part
    noise: float
    sample_rate: float
    names_levels: bool
    epsilon: float  # of the whole account, this release included
    delta: float
    # With shared noise: the sites of each sum that it was given to, and a keyed hash of the table.
    circles: tuple[tuple[str, ...], ...] = ()
    table: str | None = None


class Entry(Settings):
    format_version: Literal[1] = 1
    number: int = 0
    time: str = ""
    run: str = ""
    study: str = ""
    request: str = ""
    sent: Sent
    n_bytes: int
    sha256: str
    text: str | None = None  # in full, whatever left in the clear or was approved
    sum_id: str | None = None
    serial: int | None = None  # the sum's number in its run
    question: str | None = None
    sites: tuple[str, ...] | None = None  # whose total this site helped to unmask
    charge: Charge | None = None
    cell_noise: float | None = None  # the study's
    include: tuple[str, ...] | None = None  # the study's rules
    consent: str | None = None  # the digest of a study, on its approval and on each greeting
    approver: str | None = None  # the user of this machine who approved
    previous: str = ""  # SHA-256 of the line before


@contextmanager
def locked(state: Path) -> Iterator[None]:
    """A `FileLock` without its bookkeeping, which would cost as much as a small sum."""
    descriptor = os.open(state / LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        lock_descriptor(descriptor)
        try:
            yield
        finally:
            unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)


class AuditLog:
    """Call `catch_up` before `append`, and stay `locked` over both."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / LOG
        # The last line's number and hash, since a chain alone cannot show that its end was cut.
        self._head = folder / HEAD
        self.count, self.last_hash, self._size = 0, "", 0

    @property
    def has_vanished(self) -> bool:
        """Whether both files have gone since this process last read them."""
        return bool(self.count) and not (self.path.exists() or self._head.exists())

    def catch_up(self) -> Iterator[Entry]:
        """Verify and yield the entries that this process has not seen."""
        head = self._read_head()
        if not head and not self.path.exists():
            self.path.touch(0o600)
        is_vouched = not head or head == [str(self.count), self.last_hash]
        if not self.path.exists() or (size := self.path.stat().st_size) < self._size:
            raise self._broken("has been removed or cut short")
        if is_vouched and size == self._size:
            return
        with self.path.open("rb") as file:
            file.seek(self._size)
            # A line with no end was being written in a crash, so what it describes never left.
            for line in (line for line in file if line.endswith(b"\n")):
                try:
                    entry = Entry.model_validate_json(line)
                except ValueError:
                    raise self._broken(f"cannot be read at line {self.count + 1}") from None
                if (entry.number, entry.previous) != (self.count + 1, self.last_hash):
                    raise self._broken(f"was changed at or just before line {self.count + 1}")
                self._advance(line)
                is_vouched |= head == [str(self.count), self.last_hash]
                yield entry
        if not is_vouched:
            raise self._broken("has lost or changed its last lines")

    def append(self, entry: Entry) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        chain = {"number": self.count + 1, "time": time, "previous": self.last_hash}
        line = entry.model_copy(update=chain).model_dump_json(exclude_none=True).encode() + b"\n"
        with self.path.open("ab") as file:
            if file.tell() > self._size:
                file.truncate(self._size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._advance(line)
        # Overwritten in place: it never gets shorter, and one small write is never torn.
        with self._head.open("r+b" if self._head.exists() else "wb") as file:
            file.write(f"{self.count} {self.last_hash}\n".encode())

    def _read_head(self) -> list[str]:
        try:
            with self._head.open("rb", buffering=0) as file:
                return file.read().decode(errors="replace").split()
        except FileNotFoundError:
            return []

    def _advance(self, line: bytes) -> None:
        self.count += 1
        self._size += len(line)
        self.last_hash = hashlib.sha256(line).hexdigest()

    def _broken(self, how: str) -> FlameError:
        return FlameError(f"The audit log {self.path} {how}. Restore it from a backup.")
