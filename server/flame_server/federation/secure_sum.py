"""The coordinator's half of secure aggregation (see `flame_common.protocol.masking`)."""

import time
from collections.abc import Iterable, Mapping, Sequence

from flwr.app import Message

from flame_common.computations.masking import Unmask
from flame_common.errors import RepeatError
from flame_common.protocol.masking.circle import Circle, Masking
from flame_common.protocol.masking.keys import KEY_BYTES, apply_masks
from flame_common.protocol.masking.shares import SealedShares
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Layout, Words
from flame_server.federation.dispatch import Dispatcher
from flame_server.federation.quorum import Quorum


class SecureSum:
    def __init__(self, dispatcher: Dispatcher, quorum: Quorum) -> None:
        self._dispatcher, self._quorum = dispatcher, quorum
        self._circle, self._masking = Circle(members=()), Masking(serial=1)

    def address(self, request: SumRequest, names: Sequence[str]) -> list[Message]:
        circle = Circle.of([self._dispatcher.attendance.identities[name] for name in names])
        if circle.members != self._circle.members:  # else keep its cached text
            self._circle = circle
        # The clock keeps serials rising across a resume, which may repeat unsaved sums.
        self._masking = Masking(serial=max(time.time_ns(), self._masking.serial + 1))
        return self._dispatcher.address(request, names, self._circle, self._masking)

    def total(
        self, request: SumRequest, layout: Layout, replies: Iterable[Message]
    ) -> tuple[list[Words], int]:
        """The unmasked total and its number of sites. Asks again until a whole circle answers."""
        dispatcher = self._dispatcher
        for _ in range(len(self._circle.members) + 2):
            size = len(self._circle.members)
            answers = dispatcher.payloads(replies, layout.n_bytes + SealedShares.n_bytes(size))
            if len(answers) == size and (total := self._unmask(layout, answers)) is not None:
                return total, size
            # Once any site has helped to unmask a question, only the same sites may be asked it.
            names = dispatcher.earlier_sites or list(answers)
            if away := sorted(set(names) - set(self._quorum.present())):
                raise RepeatError(
                    f"An interrupted step included {', '.join(away)}. Repeating it without them "
                    "would expose their part, so they must come back."
                )
            self._quorum.require(len(names))
            replies = dispatcher.exchange(self.address(request, names))
        raise self._quorum.shortfall("A sum's masks could not be removed.")

    def _unmask(self, layout: Layout, answers: Mapping[str, bytes]) -> list[Words] | None:
        """None if too few sites help to rebuild the seeds."""
        dispatcher, seats = self._dispatcher, self._circle.seats
        messages = dispatcher.address(Unmask(), list(seats), self._circle, self._masking)
        replies = dispatcher.payloads(dispatcher.exchange(messages), KEY_BYTES * len(seats))
        released = {seats[name]: keys for name, keys in replies.items()}
        total = layout.zeros()
        for name, answer in answers.items():
            seed = SealedShares.from_bytes(answer[layout.n_bytes :]).open(seats[name], released)
            if seed is None:
                if len(replies) == len(seats):
                    dispatcher.miss(name, "has a mask that the sites' shares do not remove")
                return None
            layout.add(total, answer)
            apply_masks(layout, total, [(seed, False)])
        return total
