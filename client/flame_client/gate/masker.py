"""A site's half of secure aggregation (see `flame_common.masking`).

A sum's secrets are derived from the site's own secret and the sum's id, so a site that restarts in
mid-sum carries on. The gate sees to it that each id masks one answer and is unmasked one way.
"""

from collections.abc import Collection
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.x509.oid import ExtendedKeyUsageOID

from flame_common.kit import Kit, certificate_fault, name_of, pem
from flame_common.masking import shamir
from flame_common.masking.circle import Circle, Identity, Masking, Offer
from flame_common.masking.keys import agree, apply_masks, derive, digest
from flame_common.refusals import Reason, RefusalError
from flame_common.study import MAX_SITES
from flame_common.sums import Layout, Words

_SIGNATURE = ec.ECDSA(hashes.SHA256())


def _refusal(detail: str) -> RefusalError:
    return RefusalError(Reason.MASKING, detail)


def channel_key(secret: bytes, run: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(secret, "channel key", run))


def _claim(run: str, public: bytes) -> bytes:
    return digest("FLAME channel key", run, public)


def identify(kit: Kit, secret: bytes, run: str) -> Identity:
    public = channel_key(secret, run).public_key().public_bytes_raw()
    signature = kit.key.sign(_claim(run, public), _SIGNATURE)
    return Identity(
        name=kit.name, certificate=pem(kit.certificate), channel_key=public, signature=signature
    )


@lru_cache(maxsize=4 * MAX_SITES)
def verify_member(member: Identity, authority: x509.Certificate, run: str) -> None:
    """Without this the coordinator could pose as a site's neighbours, and unmask it alone."""
    try:
        certificate = x509.load_pem_x509_certificate(member.certificate)
        key = certificate.public_key()
        uses = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        is_a_site = ExtendedKeyUsageOID.CLIENT_AUTH in uses and name_of(certificate) == member.name
        if not is_a_site or not isinstance(key, ec.EllipticCurvePublicKey):
            raise ValueError
        key.verify(member.signature, _claim(run, member.channel_key), _SIGNATURE)
    except (ValueError, InvalidSignature, x509.ExtensionNotFound):
        raise _refusal(f"The masking key of '{member.name}' is not signed by that site.") from None
    if fault := certificate_fault(certificate, authority):
        raise _refusal(f"The certificate of '{member.name}' {fault}.")


class Masker:
    """One site in one circle of one run."""

    def __init__(self, kit: Kit, secret: bytes, run: str, circle: Circle) -> None:
        self.run, self.circle = run, circle
        self._name, self._secret = kit.name, secret
        own = channel_key(secret, run)
        keys = {member.name: member.channel_key for member in circle.members}
        if len(keys) < len(circle.members):
            raise _refusal("A sum lists a site twice.")
        if keys.get(kit.name) != own.public_key().public_bytes_raw():
            raise _refusal("A sum does not list this site's current key.")
        for member in circle.members:
            verify_member(member, kit.authority, run)
        self._channels = {
            name: agree(own, keys[name], "channel") for name in circle.neighbours(kit.name)
        }

    def offer(self, nonce: str) -> Offer:
        sum_id = self.circle.sum_id(self.run, nonce)
        key, seed = self._secrets(sum_id)
        mask_key, shares = key.public_key().public_bytes_raw(), self._shares(sum_id)
        sealed = {
            name: self._seal(sum_id, self._name, name).encrypt(bytes(12), shares[name], mask_key)
            for name in self._channels
        }
        return Offer(mask_key=mask_key, seed_digest=digest(seed), sealed=sealed)

    def mask(self, masking: Masking, layout: Layout, words: list[Words]) -> None:
        sum_id = self.circle.sum_id(self.run, masking.nonce)
        self._open(sum_id, masking)  # proves that each neighbour's mask key is its own
        key, seed = self._secrets(sum_id)
        pairs = [
            (agree(key, masking.offers[name].mask_key, "mask", sum_id), self._name < name)
            for name in self._channels
        ]
        apply_masks(layout, words, [(seed, True), *pairs])

    def reveal(self, masking: Masking, survivors: Collection[str]) -> dict[str, bytes]:
        if self._name not in survivors or not self.circle.can_unmask(survivors):
            raise _refusal("Too few sites are left in a sum to unmask it safely.")
        sum_id = self.circle.sum_id(self.run, masking.nonce)
        held = {**self._open(sum_id, masking), self._name: self._shares(sum_id)[self._name]}
        return {
            name: both[shamir.SHARE_BYTES :] if name in survivors else both[: shamir.SHARE_BYTES]
            for name, both in held.items()
        }

    def _secrets(self, sum_id: bytes) -> tuple[X25519PrivateKey, bytes]:
        key = X25519PrivateKey.from_private_bytes(derive(self._secret, "mask key", sum_id))
        return key, derive(self._secret, "self mask", sum_id)

    def _shares(self, sum_id: bytes) -> dict[str, bytes]:
        """For each holder, its share of the mask key and then its share of the seed."""
        seats = {name: self.circle.seats[name] for name in self.circle.holders(self._name)}
        of_key, of_seed = (
            shamir.split(
                derive(self._secret, purpose, sum_id),
                seats.values(),
                self.circle.threshold,
                derive(self._secret, purpose, "polynomial", sum_id),
            )
            for purpose in ("mask key", "self mask")
        )
        return {name: of_key[seat] + of_seed[seat] for name, seat in seats.items()}

    def _seal(self, sum_id: bytes, sender: str, neighbour: str) -> AESGCM:
        """A key for one message, which is why the nonce can be zero."""
        return AESGCM(derive(self._channels[neighbour], "seal", sum_id, sender))

    def _open(self, sum_id: bytes, masking: Masking) -> dict[str, bytes]:
        opened = {}
        for name in self._channels:
            try:
                offer = masking.offers[name]
                seal = self._seal(sum_id, name, name)
                opened[name] = seal.decrypt(bytes(12), offer.sealed[self._name], offer.mask_key)
            except (KeyError, InvalidTag):
                raise _refusal(f"The keys of '{name}' for a sum are missing or forged.") from None
        return opened
