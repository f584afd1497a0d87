"""The coordinator's one way to learn from patients: `Federation.sum`."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from flwr.app import Message
from flwr.serverapp import Grid

from flame_common.errors import FlameError
from flame_common.refusals import Reason, explain
from flame_common.requests import Deliver, Hello, Request, Setup, SumRequest
from flame_common.study import FederationSettings, Settings
from flame_common.sums import Totals
from flame_common.terminal import log
from flame_common.wire import MAX_MESSAGE_BYTES, Order, pack_order, payload_of
from flame_server.attendance import Attendance

S = TypeVar("S", bound=Settings)
_ENVELOPE_BYTES = 1 << 20


class QuorumError(FlameError):
    """Too few sites answered. What was finished is on disk."""


class DivergedError(QuorumError):
    """Too few sites answered because training diverged."""


@dataclass
class Traffic:
    """What a round cost, and who missed it."""

    started: float = field(default_factory=time.perf_counter)
    sites: int = 0
    bytes_up: int = 0
    missing: dict[str, str] = field(default_factory=dict)


class Federation:
    def __init__(self, grid: Grid, settings: FederationSettings, setup: Setup) -> None:
        self.setup = setup
        self.sites: tuple[str, ...] = ()
        self.grid = grid
        self._settings = settings
        self._attendance = Attendance(grid, lambda node: self._address(Hello(), [node])[0])
        self._traffic = Traffic()
        self._needed = 1
        self._asked: dict[int, str] = {}

    # Who takes part.

    def gather(self, expected: int) -> None:
        """Wait for a new study's sites. Until `enrol`, all must answer unless a quorum is set."""
        attendance = self._attendance
        self._needed = self._settings.quorum or expected
        attendance.wait_until(
            lambda: len(attendance.present) + len(attendance.refused) >= expected,
            self._settings.timeout,
        )
        self._traffic = Traffic(missing=dict(attendance.refused))
        self._require(len(attendance.present))

    def enrol(self, sites: Collection[str]) -> None:
        """Fix the study's sites. A resumed study first gives each of them time to answer."""
        attendance = self._attendance
        self.sites = tuple(sorted(sites))
        self._needed = self._settings.to_go_on(len(sites))
        for name in attendance.present.keys() - set(sites):
            attendance.lose(name)
        attendance.wait_until(lambda: attendance.present.keys() >= set(sites), self._settings.wait)
        for name in attendance.present.keys() - set(sites):
            attendance.lose(name)
        attendance.sites = self.sites

    def _require(self, answered: int) -> None:
        if answered >= self._needed:
            return
        missing = self._traffic.missing
        missing |= {
            n: "is away" for n in self.sites if n not in {*missing, *self._attendance.present}
        }
        by_cause: dict[str, list[str]] = {}
        for name, why in missing.items():
            by_cause.setdefault(why, []).append(name)
        causes = " ".join(f"{', '.join(names)}: {why}." for why, names in by_cause.items())
        if Reason.DIVERGED in by_cause:
            raise DivergedError(f"Training diverged. {causes} Lower network.learning_rate.")
        raise QuorumError(f"The study needs {self._needed} sites and has {answered}. {causes}")

    # Asking.

    def sum(self, request: SumRequest) -> Totals:
        return self.total(request, self.exchange(self.messages(request)))

    def collect(self, request: Request, kind: type[S]) -> dict[str, S]:
        """Each site's own answer, for the few things that are not sums."""
        answers = {}
        for name, payload in self._payloads(self.exchange(self.messages(request))).items():
            try:
                answers[name] = kind.model_validate_json(payload)
            except ValueError:
                self._miss(name, "sent a malformed reply, which was refused")
        self._count(len(answers))
        return answers

    def deliver(self, request: Deliver) -> list[str]:
        """Send the final model to whoever is there, and return their names."""
        self._needed = 0
        return list(self._payloads(self.exchange(self.messages(request))))

    def take_traffic(self) -> Traffic:
        traffic, self._traffic = self._traffic, Traffic()
        return traffic

    # The three steps of `sum`, which a Flower strategy takes one at a time.

    def messages(self, request: Request) -> list[Message]:
        attendance = self._attendance
        attendance.refresh()
        self._require(len(attendance.present))
        self._asked = {node: name for name, node in sorted(attendance.present.items())}
        return self._address(request, self._asked)

    def exchange(self, messages: Iterable[Message]) -> Iterable[Message]:
        return self.grid.send_and_receive(messages, timeout=self._settings.timeout)

    def total(self, request: SumRequest, replies: Iterable[Message]) -> Totals:
        layout = request.layout(self.setup.inputs)
        total, counted = layout.zeros(), 0
        for name, payload in self._payloads(replies).items():
            if len(payload) == layout.n_bytes:
                layout.add(total, payload)
                counted += 1
            else:
                size = "an oversized" if len(payload) > layout.n_bytes else "a malformed"
                self._miss(name, f"sent {size} reply, which was refused")
        self._count(counted)
        return layout.decode(total)

    def _address(self, request: Request, nodes: Collection[int]) -> list[Message]:
        content = pack_order(Order(request, self.setup, len(nodes)))
        size = len(payload_of(content)) + len(self.setup.text)
        if isinstance(request, SumRequest):
            size = max(size, request.layout(self.setup.inputs).n_bytes)
        if size > MAX_MESSAGE_BYTES - _ENVELOPE_BYTES:
            raise FlameError(
                f"The study needs messages of {size >> 20} MB, and the limit is "
                f"{MAX_MESSAGE_BYTES >> 20} MB. Use fewer features, levels or trees."
            )
        return [Message(content, node, request.message_type) for node in nodes]

    def _payloads(self, replies: Iterable[Message]) -> Mapping[str, bytes]:
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        payloads = {}
        for node, name in self._asked.items():
            reply = by_node.get(node)
            if reply is None:
                self._miss(name, f"did not answer within {self._settings.timeout:g} s")
                self._attendance.lose(name)
            elif reply.has_error():
                self._miss(name, why := explain(reply.error))
                if why != Reason.DIVERGED:
                    self._attendance.lose(name)
            else:
                try:
                    payloads[name] = payload_of(reply.content)
                    self._traffic.bytes_up += len(payloads[name])
                except (KeyError, ValueError):
                    self._miss(name, "sent a malformed reply, which was refused")
        return payloads

    def _miss(self, name: str, why: str) -> None:
        log.warning("%s %s.", name, why)
        self._traffic.missing[name] = why

    def _count(self, answered: int) -> None:
        self._require(answered)
        self._traffic.sites = answered
