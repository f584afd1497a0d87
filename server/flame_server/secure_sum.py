"""The coordinator's half of secure aggregation (see `flame_common.masking`)."""

import secrets
from collections.abc import Callable, Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import Message

from flame_common.errors import FlameError
from flame_common.masking import shamir
from flame_common.masking.circle import Circle, Masking, Offer, Unmasking
from flame_common.masking.keys import agree, apply_masks, digest
from flame_common.masking.requests import MakeOffer, Unmask
from flame_common.requests import Request
from flame_common.sums import Layout, Words
from flame_server.courier import MALFORMED, Courier


class SecureSum:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier
        self.circle = Circle(members=())
        self._nonce = ""
        self._offers: dict[str, Offer] = {}

    def address(
        self, request: Request, names: Sequence[str], require: Callable[[int], None]
    ) -> list[Message]:
        """Offers usually came with the last unmasking; if the sites have changed, ask afresh."""
        identities = self._courier.attendance.identities
        while True:
            circle = Circle.of([identities[name] for name in names])
            if circle.members == self.circle.members and self._offers.keys() == set(names):
                return self._address(request, names)
            self.circle, self._nonce, self._offers = circle, secrets.token_hex(16), {}
            self._keep(self._courier.ask(self._address(MakeOffer(), names), Offer))
            names = list(self._offers)
            require(len(names))

    def abandon(self) -> None:
        """Masks that may have been used are never asked for again."""
        self._offers = {}

    def unmask(self, layout: Layout, total: list[Words], survivors: Sequence[str]) -> bool:
        """Remove the masks in place. False if too few sites are left to rebuild the secrets."""
        circle, offers = self.circle, self._offers
        sum_id = circle.sum_id(self._courier.setup.run, self._nonce)
        request = Unmask(survivors=tuple(survivors), next_nonce=secrets.token_hex(16))
        replies = self._courier.ask(self._address(request, survivors), Unmasking)
        self._nonce = request.next_nonce
        self._keep({name: reply.next_offer for name, reply in replies.items()})

        masks = []
        for name, offer in offers.items():
            helpers = [
                h for h in circle.holders(name) if h in replies and name in replies[h].shares
            ]
            if len(helpers) < circle.threshold:
                return False
            helpers = helpers[: circle.threshold]
            secret = shamir.combine({circle.seats[h]: replies[h].shares[name] for h in helpers})
            if name in survivors:
                is_true = digest(secret) == offer.seed_digest
                masks.append((secret, False))
            else:
                # Take the lost site's part, so that its neighbours' masks cancel after all.
                key = X25519PrivateKey.from_private_bytes(secret)
                is_true = key.public_key().public_bytes_raw() == offer.mask_key
                masks += [
                    (agree(key, offers[other].mask_key, "mask", sum_id), name < other)
                    for other in circle.neighbours(name)
                    if other in survivors
                ]
            if not is_true:
                raise FlameError(
                    f"One of {', '.join(helpers)} sent a false share of {name}'s mask."
                )
        apply_masks(layout, total, masks)
        return True

    def _keep(self, offers: Mapping[str, Offer]) -> None:
        self._offers = {}
        for name, offer in offers.items():
            if offer.sealed.keys() == set(self.circle.neighbours(name)):
                self._offers[name] = offer
            else:
                self._courier.miss(name, MALFORMED)

    def _address(self, request: Request, names: Sequence[str]) -> list[Message]:
        def for_site(name: str) -> Masking:
            offers = {
                other: offer.model_copy(update={"sealed": {name: offer.sealed[name]}})
                for other in self.circle.neighbours(name)
                if (offer := self._offers.get(other))
            }
            return Masking(nonce=self._nonce, offers=offers)

        return self._courier.address(request, names, self.circle, {n: for_site(n) for n in names})
