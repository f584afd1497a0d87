"""All that a site decides by: its kit, policy, secret and history."""

from dataclasses import dataclass

from flame_client.gate import ledger
from flame_client.gate.audit import Charge
from flame_client.gate.history import SentHistory
from flame_client.site.policy import Policy
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Session
from flame_common.protocol.kit import Kit
from flame_common.protocol.masking.keys import derive, digest
from flame_common.transport.wire import Order


@dataclass(frozen=True)
class Guard:
    kit: Kit
    policy: Policy
    secret: bytes
    history: SentHistory

    def check_sites(self, order: Order, sites: int) -> None:
        """Figures over too few held-out sites are as good as this site's own."""
        if not (order.setup.cohort.split.only_scores and self.policy.release_metrics):
            self.policy.check_sites(sites)

    def charge(self, session: Session, order: Order) -> tuple[SecretRandom, Charge]:
        """Under ε, the randomness of a release, and its cost."""
        # The table is part of the key: the same noise on a changed table would show the change.
        key = derive(self.secret, "noise", order.question, session.fingerprint)
        charge = ledger.charge(self.history, order.setup, order.request, digest(key).hex()[:32])
        return SecretRandom(key), charge
