"""Which certificates may join. The file is part of the server's kit."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from cryptography import x509
from pydantic import Field

from flame_common.errors import FlameError
from flame_common.protocol.kit import name_of, pem
from flame_common.study import MAX_SITES, Settings
from flame_common.system.files import write_atomically

_FILE = "roster.json"


@lru_cache(maxsize=2 * MAX_SITES)
def _name_and_text(certificate: x509.Certificate) -> tuple[str, str]:
    """The roster is asked about every message."""
    return name_of(certificate), pem(certificate).decode()


class Roster(Settings):
    format_version: Literal[1] = 1
    sites: dict[str, tuple[str, ...]] = Field({})  # each site's certificates, newest last
    revoked: tuple[str, ...] = ()

    @classmethod
    def read(cls, server_kit: Path) -> "Roster":
        try:
            return cls.model_validate_json((server_kit / _FILE).read_bytes())
        except (OSError, ValueError):
            raise FlameError(
                f"{server_kit / _FILE} is missing or damaged. Copy the server's kit again."
            ) from None

    def write(self, server_kit: Path) -> None:
        write_atomically(server_kit / _FILE, self.model_dump_json(indent=1).encode())

    def objection(self, certificate: x509.Certificate) -> str | None:
        name, text = _name_and_text(certificate)
        if text in self.revoked:
            return f"The certificate of {name} was revoked. Ask the admin for a new kit."
        if text not in self.sites.get(name, ()):
            return (
                f"The certificate of {name} is not on the server's roster. "
                "The admin must copy the newest server kit to the server."
            )
        return None


class RosterFile:
    """Follows the file, so that a revocation takes effect in a running study."""

    def __init__(self, server_kit: Path) -> None:
        self._kit, self._path = server_kit, server_kit / _FILE
        self._stamp = (0, 0)
        self._roster = Roster.read(server_kit)

    def current(self) -> Roster:
        with suppress(OSError, FlameError):  # caught in mid-copy: the last good roster holds
            status = self._path.stat()
            if (stamp := (status.st_mtime_ns, status.st_size)) != self._stamp:
                self._roster, self._stamp = Roster.read(self._kit), stamp
        return self._roster
