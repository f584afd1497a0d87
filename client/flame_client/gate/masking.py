"""The gate's steps of a masked sum, each checked against what the site has sent before."""

from flame_client.gate.audit import Charge
from flame_client.gate.guard import Guard
from flame_client.gate.masker import Masker
from flame_client.gate.outgoing import Outgoing, as_keys, outgoing
from flame_common.masking.circle import Masking, Unmasking
from flame_common.masking.requests import MakeOffer, Unmask
from flame_common.refusals import Reason, RefusalError
from flame_common.sums import Layout, Words
from flame_common.wire import Order


class MaskingSteps:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._history = guard, guard.history
        self._masker: Masker | None = None

    def respond(self, order: Order) -> Outgoing | None:
        """None for a request that is no step of masking."""
        match order.request:
            case MakeOffer():
                masker, masking = self._masker_for(order)
                return as_keys(masker.offer(masking.nonce))
            case Unmask():
                return self._unmask(order, order.request)
        return None

    def check(self, order: Order) -> None:
        """Before a sum is worked out."""
        masker, _ = self._masker_for(order)
        self._history.check_same_sites(order.setup.run, order.question.hex(), masker.circle.seats)

    def mask(
        self, order: Order, layout: Layout, words: list[Words], charge: Charge | None
    ) -> Outgoing:
        masker, masking = self._masker_for(order)
        masker.mask(masking, layout, words)
        sum_id = masker.circle.sum_id(order.setup.run, masking.nonce).hex()
        details = {"sum_id": sum_id, "question": order.question.hex(), "charge": charge}
        payload, entry = outgoing(layout.to_bytes(words), "masked sum", **details)
        self._history.check_mask_is_fresh(entry)
        return payload, entry

    def _masker_for(self, order: Order) -> tuple[Masker, Masking]:
        if not (order.circle and order.masking):
            raise RefusalError(Reason.UNMASKED, "The coordinator asked for a sum with no mask.")
        guard, masker = self._guard, self._masker
        guard.check_sites(order, order.sites)
        if not masker or masker.circle is not order.circle or masker.run != order.setup.run:
            masker = self._masker = Masker(guard.kit, guard.secret, order.setup.run, order.circle)
        return masker, order.masking

    def _unmask(self, order: Order, request: Unmask) -> Outgoing:
        (masker, masking), survivors = self._masker_for(order), sorted(set(request.survivors))
        sum_id = masker.circle.sum_id(order.setup.run, masking.nonce).hex()
        question = self._history.question_of(sum_id)
        self._guard.check_sites(order, len(survivors))
        self._history.check_same_sites(order.setup.run, question, survivors)
        shares = masker.reveal(masking, survivors)
        unmasking = Unmasking(shares=shares, next_offer=masker.offer(request.next_nonce))
        return as_keys(unmasking, sum_id=sum_id, question=question, sites=survivors)
