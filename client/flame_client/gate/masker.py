"""A site's half of secure aggregation (see `flame_common.protocol.masking`).

A sum's secrets are derived from the site's own secret and the sum's id, so a site that restarts in
mid-sum carries on. The gate sees to it that each id masks one answer, and decides which to unmask.
"""

from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID

from flame_common.protocol.kit import SECRET, Kit, certificate_fault, name_of, pem
from flame_common.protocol.masking.circle import Circle, Identity
from flame_common.protocol.masking.keys import agree, apply_masks, derive, digest, expand
from flame_common.protocol.masking.shares import SealedShares
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.sums import Layout, Words
from flame_common.study import MAX_SITES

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
    """Without this the coordinator could pose as the other sites, and unmask one alone."""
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
        if kit.name not in keys:
            raise _refusal("A sum does not list this site's current key.")
        for member in circle.members:
            verify_member(member, kit.authority, run)
        if keys[kit.name] != own.public_key().public_bytes_raw():  # yet this site signed it
            detail = f"The state folder's {SECRET} has changed since the run began."
            raise RefusalError(Reason.STATE, f"{detail} Restore the folder, or check --state.")
        self._channels = {name: agree(own, key, "channel") for name, key in keys.items()}

    def mask(
        self, sum_id: bytes, asked: bytes, layout: Layout, words: list[Words], min_sites: int
    ) -> bytes:
        """The masked answer, followed by the sealed shares of its self mask's seed.

        Pair masks depend on what was `asked`. Otherwise the other sites could be sent a request
        whose answer is zero, and the total would be this site's (Pasquini et al., 2022).
        """
        seed, purpose = derive(self._secret, "self mask", sum_id), digest("mask", sum_id, asked)
        pairs = [
            (expand(channel, purpose), self._name < name)
            for name, channel in self._channels.items()
            if name != self._name
        ]
        apply_masks(layout, words, [(seed, True), *pairs])
        threshold = self.circle.threshold(min_sites)
        keys = [self._share_key(sum_id, self._name, channel) for channel in self._channels.values()]
        shares = SealedShares.of(seed, threshold, keys, derive(self._secret, "polynomial", sum_id))
        return layout.to_bytes(words, then=shares.to_bytes())

    def release(self, sum_id: bytes) -> bytes:
        """The keys to this site's share of each site's seed, in the order of their seats."""
        channels = self._channels.items()
        return b"".join(self._share_key(sum_id, owner, channel) for owner, channel in channels)

    @staticmethod
    def _share_key(sum_id: bytes, owner: str, channel: bytes) -> bytes:
        return expand(channel, b"share" + sum_id + owner.encode())
