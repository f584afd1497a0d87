"""Who takes part in a masked sum, and what they send each other through the coordinator."""

from collections.abc import Collection
from functools import cached_property

from pydantic import ConfigDict, Field

from flame_common.protocol.masking.keys import digest
from flame_common.study import Settings


class Binary(Settings):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Identity(Binary):
    """A site's key for masks and sealed messages in one run, signed with its certificate's key."""

    name: str
    certificate: bytes
    channel_key: bytes
    signature: bytes


class Circle(Binary):
    members: tuple[Identity, ...]

    @classmethod
    def of(cls, members: Collection[Identity]) -> "Circle":
        return cls(members=tuple(sorted(members, key=lambda member: member.name)))

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def seats(self) -> dict[str, int]:
        return {member.name: seat for seat, member in enumerate(self.members, start=1)}

    @cached_property
    def _digest(self) -> bytes:
        return digest(self.text)

    def sum_id(self, run: str, serial: int) -> bytes:
        """Every secret of one sum is derived from this."""
        return digest(run, str(serial), self._digest)

    def threshold(self, min_sites: int) -> int:
        return threshold_of(len(self.members), min_sites)


def threshold_of(size: int, min_sites: int) -> int:
    """How many of a circle's sites must help to remove the self mask of one with this `min_sites`.

    That many include two honest ones, which then join no other circle for the question. A circle of
    just `min_sites` may lose one: if that leaves one honest helper, the circle has only two honest
    sites, and neither comes out unless the other is known already.
    """
    return max(size // 2 + 1, min(min_sites, size - 1))


class Masking(Binary):
    """What a site needs to take a step of one sum, beside the circle."""

    serial: int = Field(gt=0, lt=2**63)  # higher for each new sum
