"""Dealing the key under which sites count their labels, so that the coordinator lacks it."""

from flame_client.gate.guard import Guard
from flame_client.gate.masker import channel_key, verify_member
from flame_client.site.seal import Seal
from flame_client.site.session import Session
from flame_common.computations.labels import DealKey, SealedKey
from flame_common.protocol.masking.circle import Identity
from flame_common.protocol.masking.keys import agree, derive, digest


def deal_key(guard: Guard, session: Session, request: DealKey) -> SealedKey:
    """Each site keeps the seal that it shares with the dealer, and the dealer seals the key."""
    run, dealer = session.setup.run, request.members[0]
    sites = sorted({member.name for member in request.members})
    purpose = digest("label key", run, dealer.name, *sites)

    def seal(other: Identity, holder: str) -> Seal:
        verify_member(other, guard.kit.authority, run)
        secret = agree(channel_key(guard.secret, run), other.channel_key, purpose)
        return Seal(holder=holder, secret=secret)

    seal(dealer, guard.kit.name).keep(session)
    if dealer.name != guard.kit.name:
        return SealedKey(sealed={})
    key = derive(guard.secret, purpose)
    return SealedKey(sealed={m.name: seal(m, m.name).close(key, sites) for m in request.members})
