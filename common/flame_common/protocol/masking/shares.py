"""The shares of a self mask's seed, as they follow a masked answer on the wire."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flame_common.protocol.masking import shamir
from flame_common.protocol.masking.keys import KEY_BYTES

_NONCE = bytes(12)  # each key seals one message
_THRESHOLD_BYTES, _TAG_BYTES = 2, 16
_SEALED_BYTES = shamir.SHARE_BYTES + _TAG_BYTES


def _item(joined: bytes, seat: int, size: int) -> bytes:
    return joined[(seat - 1) * size : seat * size]


@dataclass(frozen=True)
class SealedShares:
    threshold: int
    sealed: bytes  # one share for each seat, in order

    @classmethod
    def of(cls, seed: bytes, threshold: int, keys: Sequence[bytes], randomness: bytes) -> Self:
        shares = shamir.split(seed, range(1, len(keys) + 1), threshold, randomness).values()
        pairs = zip(keys, shares, strict=True)
        return cls(threshold, b"".join(AESGCM(k).encrypt(_NONCE, s, None) for k, s in pairs))

    @staticmethod
    def n_bytes(n_sites: int) -> int:
        return _THRESHOLD_BYTES + n_sites * _SEALED_BYTES

    def to_bytes(self) -> bytes:
        return self.threshold.to_bytes(_THRESHOLD_BYTES) + self.sealed

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(int.from_bytes(data[:_THRESHOLD_BYTES]), data[_THRESHOLD_BYTES:])

    def open(self, owner: int, released: Mapping[int, bytes]) -> bytes | None:
        """The seed of the site in seat `owner`, or None if too few of the keys are true.

        `released` has, for the seat of each helper, its keys for all seats in order.
        """
        shares = {}
        for helper, keys in released.items():
            key, sealed = _item(keys, owner, KEY_BYTES), _item(self.sealed, helper, _SEALED_BYTES)
            with suppress(InvalidTag):
                shares[helper] = AESGCM(key).decrypt(_NONCE, sealed, None)
                if len(shares) == self.threshold:
                    return shamir.combine(shares)
        return None
