"""Who takes part in a masked sum, and what they send each other through the coordinator."""

from collections.abc import Collection
from functools import cached_property

from pydantic import ConfigDict

from flame_common.masking.keys import digest
from flame_common.study import Settings

# Each site masks with this many on either side of it, as in Bell et al. (2020), so a site's work
# stops growing at 17 sites. Up to there everyone is everyone's neighbour.
REACH = 8


class Binary(Settings):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Identity(Binary):
    """A site's key for sealing shares in one run, signed with the key of its certificate."""

    name: str
    certificate: bytes
    channel_key: bytes
    signature: bytes


class Offer(Binary):
    mask_key: bytes
    seed_digest: bytes  # lets the coordinator tell a false share from a true one
    sealed: dict[str, bytes]  # for each neighbour, its shares of the key and of the seed


class Unmasking(Binary):
    shares: dict[str, bytes]
    next_offer: Offer


class Circle(Binary):
    members: tuple[Identity, ...]

    @classmethod
    def of(cls, members: Collection[Identity]) -> "Circle":
        """Seat sites by their keys, so that those which fail together do not sit together."""
        return cls(members=tuple(sorted(members, key=lambda member: member.channel_key)))

    @cached_property
    def text(self) -> str:
        return self.model_dump_json()

    @cached_property
    def seats(self) -> dict[str, int]:
        return {member.name: seat for seat, member in enumerate(self.members, start=1)}

    @cached_property
    def _digest(self) -> bytes:
        return digest(self.text)

    def sum_id(self, run: str, nonce: str) -> bytes:
        """Every secret of one sum is derived from this."""
        return digest(run, nonce, self._digest)

    def holders(self, name: str) -> list[str]:
        """A site and its neighbours, who hold the shares of its secrets."""
        size, seat = len(self.members), self.seats[name] - 1
        nearby = {(seat + step) % size for step in range(-REACH, REACH + 1)}
        return [self.members[index].name for index in sorted(nearby)]

    def neighbours(self, name: str) -> list[str]:
        return [other for other in self.holders(name) if other != name]

    @property
    def threshold(self) -> int:
        """A majority, so that nobody can collect both of a site's secrets."""
        return min(len(self.members), 2 * REACH + 1) // 2 + 1

    def can_unmask(self, survivors: Collection[str]) -> bool:
        """Whether each secret can be rebuilt, and the masks leave nothing but the one total."""
        alive = set(survivors)
        if alive == self.seats.keys():
            return True
        ring = "".join("x" if name in alive else " " for name in self.seats)
        # A gap as wide as the reach could cut the ring into arcs, each with a total of its own.
        is_whole = len(ring) <= 2 * REACH + 1 or " " * REACH not in ring * 2
        held = (len(alive.intersection(self.holders(name))) for name in self.seats)
        return alive <= self.seats.keys() and is_whole and min(held) >= self.threshold


class Masking(Binary):
    """What one site needs to take a step of one sum, beside the circle."""

    nonce: str
    offers: dict[str, Offer]  # its neighbours', each with only this site's sealed shares
