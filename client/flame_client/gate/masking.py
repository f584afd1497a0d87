"""The gate's steps of a masked sum, each checked against what the site has sent before."""

from flame_client.gate.audit import Charge
from flame_client.gate.guard import Guard
from flame_client.gate.masker import Masker
from flame_client.gate.outgoing import Outgoing, outgoing
from flame_common.computations.masking import Unmask
from flame_common.protocol.masking.circle import Masking
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.sums import Layout, Words
from flame_common.transport.wire import Order


class MaskingSteps:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._history = guard, guard.history
        self._masker: Masker | None = None

    def respond(self, order: Order) -> Outgoing | None:
        """None for a request that is no step of masking."""
        if not isinstance(order.request, Unmask):
            return None
        (masker, masking), run = self._masker_for(order), order.setup.run
        sum_id, sites = masker.circle.sum_id(run, masking.serial), tuple(masker.circle.seats)
        question = self._history.question_to_unmask(sum_id.hex())
        self._history.check_same_sites(run, question, sites)
        details = {"sum_id": sum_id.hex(), "question": question, "sites": sites}
        return outgoing(masker.release(sum_id), "keys", **details)

    def check(self, order: Order) -> None:
        """Before a sum is worked out."""
        masker, masking = self._masker_for(order)
        run, question = order.setup.run, order.question.hex()
        self._history.check_same_sites(run, question, masker.circle.seats)
        sum_id = masker.circle.sum_id(run, masking.serial)
        self._history.check_order(run, question, sum_id.hex(), masking.serial)

    def mask(
        self, order: Order, layout: Layout, words: list[Words], charge: Charge | None
    ) -> Outgoing:
        masker, masking = self._masker_for(order)
        sum_id = masker.circle.sum_id(order.setup.run, masking.serial)
        asked = digest(order.question, order.content)
        payload, entry = outgoing(
            masker.mask(sum_id, asked, layout, words, self._guard.policy.min_sites),
            "masked sum",
            sum_id=sum_id.hex(),
            serial=masking.serial,
            question=order.question.hex(),
            charge=charge,
        )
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
