"""All that a site decides by: its kit, policy, secret and history."""

from dataclasses import dataclass

from flame_client.gate import ledger
from flame_client.gate.audit import Charge
from flame_client.gate.history import SentHistory
from flame_client.site.policy import Policy
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Session
from flame_common.protocol.kit import Kit
from flame_common.protocol.masking.circle import Circle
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

    def charge(
        self, session: Session, order: Order, circle: Circle | None = None
    ) -> tuple[SecretRandom, Charge]:
        """Under ε, the randomness of a release, and its cost. A `circle` shares the noise.

        A run's same question gets the same noise. Another run pays again and gets new noise, and so
        does a changed table, since the same noise would show the change.
        """
        history, setup = self.history, order.setup
        number = history.accounts.get(ledger.account_of(setup), len(history.accounts))
        table = derive(self.secret, "table", str(number), session.fingerprint)
        key = derive(table, "noise", order.question, order.content)
        charge = ledger.charge(history, setup, order.request, digest(key).hex()[:32])
        if circle:
            tag = digest(table).hex()[:32]
            charge = ledger.share(history, self.policy, setup, charge, circle, tag)
            key = derive(key, "sites", *circle.seats)
        return SecretRandom(key), charge
