"""Deriving keys, and stretching them into masks."""

from collections.abc import Iterable
from functools import lru_cache

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

from flame_common.protocol.sums import Layout, Words

KEY_BYTES = 32


def digest(*parts: str | bytes | memoryview) -> bytes:
    """SHA-256 of a sequence, with lengths, so that no two sequences run together alike."""
    hasher = hashes.Hash(hashes.SHA256())
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8))
        hasher.update(data)
    return hasher.finalize()


def derive(secret: bytes, *purpose: str | bytes | memoryview) -> bytes:
    return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=digest(*purpose)).derive(secret)


def expand(key: bytes, purpose: bytes) -> bytes:
    """A quicker `derive`, for a key that is uniformly random already."""
    return HKDFExpand(hashes.SHA256(), KEY_BYTES, purpose).derive(key)


def agree(private: X25519PrivateKey, public: bytes, *purpose: str | bytes) -> bytes:
    return derive(private.exchange(X25519PublicKey.from_public_bytes(public)), *purpose)


@lru_cache(maxsize=2)
def _zeros(n_bytes: int) -> bytes:
    return bytes(n_bytes)


def stream(key: bytes, n_bytes: int) -> bytes:
    """AES-256 in counter mode. Each key is derived for one use, so the counter starts at zero."""
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(_zeros(n_bytes))


def apply_masks(layout: Layout, words: list[Words], masks: Iterable[tuple[bytes, bool]]) -> None:
    """Add each key's mask in place, or subtract it where its flag is false."""
    for key, is_added in masks:
        layout.add(words, stream(key, layout.n_bytes), subtract=not is_added)
