"""Shamir's secret sharing of 32-byte secrets. Holders are numbered from 1."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod

from flame_common.protocol.masking.keys import KEY_BYTES, stream

_PRIME = 2**256 + 297  # the first prime above every secret
SHARE_BYTES = KEY_BYTES + 1
_DRAW_BYTES = 64  # so much wider than the prime that reducing it leaves no bias


def split(
    secret: bytes, holders: Iterable[int], threshold: int, randomness: bytes
) -> dict[int, bytes]:
    draws = stream(randomness, _DRAW_BYTES * (threshold - 1))
    coefficients = [
        *(int.from_bytes(draws[at : at + _DRAW_BYTES]) for at in range(0, len(draws), _DRAW_BYTES)),
        int.from_bytes(secret),
    ]
    shares = {}
    for holder in holders:
        value = 0
        for coefficient in coefficients:
            value = value * holder + coefficient
        shares[holder] = (value % _PRIME).to_bytes(SHARE_BYTES)
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, given at least `threshold` true shares; otherwise something else."""
    terms = zip(_lagrange_weights(tuple(shares)), map(int.from_bytes, shares.values()), strict=True)
    return (sum(weight * share for weight, share in terms) % _PRIME).to_bytes(SHARE_BYTES)[1:]


@lru_cache(maxsize=1024)
def _lagrange_weights(holders: tuple[int, ...]) -> list[int]:
    return [
        prod(x for x in holders if x != own)
        * pow(prod(x - own for x in holders if x != own), -1, _PRIME)
        % _PRIME
        for own in holders
    ]
