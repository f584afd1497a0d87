"""Carrying one request to a group of sites, and sorting out what comes back."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from flwr.app import Message
from flwr.serverapp import Grid

from flame_common.computations.control import Hello, Proposal
from flame_common.errors import FlameError
from flame_common.protocol.masking.circle import Circle, Masking
from flame_common.protocol.refusals import Reason, earlier_sites, explain, reason_of
from flame_common.protocol.requests import Request, Setup, SumRequest
from flame_common.study import Settings
from flame_common.system.terminal import log
from flame_common.transport.wire import MAX_MESSAGE_BYTES, pack_order, payload_of
from flame_server.federation.attendance import Attendance
from flame_server.federation.link.grid import LinkGrid
from flame_server.federation.site_status import SiteStatuses
from flame_server.federation.spending import Spending

S = TypeVar("S", bound=Settings)
_ENVELOPE_BYTES = 1 << 20
_MALFORMED = "sent a malformed reply, which was refused"
_OVERSIZED = "sent an oversized reply, which was refused"


@dataclass
class Traffic:
    """What a round cost, and who missed it."""

    started: float = field(default_factory=time.perf_counter)
    sites: int = 0
    bytes_up: int = 0
    missing: dict[str, str] = field(default_factory=dict)  # site: why, in the admin's words
    reasons: dict[str, Reason | None] = field(default_factory=dict)  # None unless it refused
    seconds_by_site: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    bytes_by_site: dict[str, int] = field(default_factory=lambda: defaultdict(int))


class Dispatcher:
    def __init__(self, grid: Grid, setup: Setup, timeout: float, proposal: Proposal) -> None:
        self.grid, self.setup, self._timeout = grid, setup, timeout
        self.statuses = grid.statuses if isinstance(grid, LinkGrid) else SiteStatuses()
        self.spending = Spending(setup.cohort.privacy)
        hello = Hello(proposal=proposal)
        self.attendance = Attendance(
            grid, lambda node: self._messages(hello, [node])[0], self.statuses
        )
        self.traffic = Traffic()
        # Set if the last request had been summed before, over these other sites.
        self.earlier_sites: list[str] = []
        self._asked: dict[int, str] = {}
        self._allowed = timeout  # seconds, for the last request

    def address(
        self,
        request: Request,
        names: Sequence[str],
        circle: Circle | None = None,
        masking: Masking | None = None,
    ) -> list[Message]:
        self._asked = {self.attendance.present[name]: name for name in names}
        messages = self._messages(request, list(self._asked), circle, masking)
        self.statuses.ask(names, sum(array.nbytes for array in request.arrays.values()))
        self.spending.note(request)
        return messages

    def _messages(
        self,
        request: Request,
        nodes: list[int],
        circle: Circle | None = None,
        masking: Masking | None = None,
    ) -> list[Message]:
        size = sum(array.nbytes for array in request.arrays.values()) + len(self.setup.text)
        if isinstance(request, SumRequest):
            size = max(size, request.layout(self.setup.inputs).n_bytes)
        if size > MAX_MESSAGE_BYTES - _ENVELOPE_BYTES:
            raise FlameError(
                f"The study needs messages of {size >> 20} MB, and the limit is "
                f"{MAX_MESSAGE_BYTES >> 20} MB. Use fewer features, levels or trees."
            )
        order = pack_order(request, self.setup, len(nodes), circle, masking)
        return [Message(order, node, request.about.message_type) for node in nodes]

    def exchange(self, messages: Iterable[Message], extra_seconds: float = 0) -> Iterable[Message]:
        self._allowed = self._timeout + round(extra_seconds)
        return self.grid.send_and_receive(messages, timeout=self._allowed)

    def payloads(self, replies: Iterable[Message], size: int | None = None) -> dict[str, bytes]:
        """The answers to the last request, of `size` bytes if given. Everyone else is named."""
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        payloads, self.earlier_sites = {}, []
        for node, name in self._asked.items():
            reply = by_node.get(node)
            if reply is None:
                self.miss(name, f"did not answer within {self._allowed:g} s")
                self.attendance.lose(name)
            elif reply.has_error() and (earlier := earlier_sites(reply.error.reason)):
                self.earlier_sites = earlier
                self._count(name, 0)
            elif reply.has_error():
                reason = reason_of(reply.error.reason)
                self.miss(name, explain(reply.error.reason), reason)
                if reason is not Reason.DIVERGED:
                    self.attendance.lose(name)
            else:
                try:
                    payload = payload_of(reply.content)
                except (KeyError, ValueError):
                    self.miss(name, _MALFORMED)
                    continue
                self._count(name, len(payload))
                if size is None or len(payload) == size:
                    payloads[name] = payload
                else:
                    self.miss(name, _OVERSIZED if len(payload) > size else _MALFORMED)
        return payloads

    def _count(self, name: str, n_bytes: int) -> None:
        self.traffic.bytes_up += n_bytes
        self.traffic.bytes_by_site[name] += n_bytes
        self.traffic.seconds_by_site[name] += self.statuses.take_answer(name, n_bytes)

    def ask(
        self, messages: Iterable[Message], kind: type[S], extra_seconds: float = 0
    ) -> dict[str, S]:
        answers = {}
        for name, payload in self.payloads(self.exchange(messages, extra_seconds)).items():
            try:
                answers[name] = kind.model_validate_json(payload)
            except ValueError:
                self.miss(name, _MALFORMED)
        return answers

    def miss(self, name: str, why: str, reason: Reason | None = None) -> None:
        log.warning("%s %s.", name, why)
        self.traffic.missing[name], self.traffic.reasons[name] = why, reason
        self.statuses.miss(name, why)
