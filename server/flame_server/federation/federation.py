"""The coordinator's one way to learn from patients: `Federation.sum`."""

from collections.abc import Collection, Iterable

from flwr.app import Message
from flwr.serverapp import Grid

from flame_common.computations.control import Deliver, Proposal, Receipt
from flame_common.data.schema import Schema
from flame_common.protocol.requests import Request, Scope, Setup, SumRequest
from flame_common.protocol.sums import Totals
from flame_common.study import FederationSettings
from flame_server.federation.dispatch import Dispatcher, S, Traffic
from flame_server.federation.quorum import Quorum
from flame_server.federation.secure_sum import SecureSum

_GREETING_SECONDS = 5  # even a site that is connected needs a moment to answer


class Federation:
    def __init__(
        self,
        grid: Grid,
        settings: FederationSettings,
        setup: Setup,
        proposal: Proposal | None = None,
    ) -> None:
        self.grid, self.proposal = grid, proposal or Proposal()
        self.sites: tuple[str, ...] = ()
        self._settings = settings
        self.dispatcher = Dispatcher(grid, setup, settings.timeout, self.proposal)
        self._attendance = self.dispatcher.attendance
        self._attendance.concerns = setup.cohort.split.concerns
        self._held_out = len(setup.cohort.split.held_out)
        self._quorum = Quorum(self.dispatcher)
        is_masked = setup.cohort.privacy.secure_aggregation
        self._secure = SecureSum(self.dispatcher, self._quorum) if is_masked else None

    @property
    def setup(self) -> Setup:
        return self.dispatcher.setup

    def use_schema(self, schema: Schema, scope: Scope | None = None) -> None:
        setup = self.setup
        self.dispatcher.setup = Setup(
            run=setup.run, cohort=setup.cohort, inputs=schema, scope=scope or setup.scope
        )

    # Who takes part.

    def gather(self, expected: int) -> None:
        """Wait for a new study's sites. Until `enrol`, all must answer unless a quorum is set."""
        attendance, expected = self._attendance, expected - self._held_out
        self._quorum.needed = self._settings.quorum or expected
        attendance.wait_until(
            lambda: len(attendance.present) + len(attendance.refused) >= expected,
            self._settings.timeout,
            self._quorum.needed,
        )
        self.dispatcher.traffic = Traffic(missing=dict(attendance.refused))
        self._quorum.require(len(attendance.present))

    def enrol(self, sites: Collection[str], min_sites: int) -> None:
        """Fix the study's sites. A resumed study first gives each of them time to answer."""
        attendance = self._attendance
        self.sites = tuple(sorted(sites))
        self.dispatcher.statuses.count_down(self._settings.wait)
        self._quorum.needed = max(self._settings.to_go_on(len(sites)), min_sites)
        patience = max(self._settings.wait, _GREETING_SECONDS)
        attendance.wait_until(
            lambda: attendance.present.keys() >= set(sites), patience, self._quorum.needed
        )
        for name in attendance.present.keys() - set(sites):
            attendance.lose(name)
        attendance.sites = self.sites
        self.dispatcher.statuses.count_down(None)

    # Asking.

    def sum(self, request: SumRequest) -> Totals:
        return self.total(request, self.exchange(self.messages(request)))

    def collect(self, request: Request, kind: type[S]) -> dict[str, S]:
        """Each site's own answer, for the few things that are not sums."""
        answers = self.dispatcher.ask(
            self.dispatcher.address(request, self._quorum.present()), kind
        )
        self._quorum.require(len(answers))
        return answers

    def offer(self, request: Request, kind: type[S], extra_seconds: float = 0) -> dict[str, S]:
        """Ask whoever is there. The study does not depend on their answers."""
        self._attendance.refresh()
        names = sorted(self._attendance.present)
        return self.dispatcher.ask(self.dispatcher.address(request, names), kind, extra_seconds)

    def deliver(self, request: Deliver) -> list[str]:
        """Send the final model, and return the names of those who may not have got it."""
        received = list(self.offer(request, Receipt))
        self.dispatcher.statuses.hand_over(received)
        return sorted(set(self.sites) - set(received))

    @property
    def answered(self) -> int:
        """How many sites were in the last sum."""
        return self.dispatcher.traffic.sites

    def take_traffic(self) -> Traffic:
        traffic, self.dispatcher.traffic = self.dispatcher.traffic, Traffic()
        return traffic

    # The three steps of `sum`, which a Flower strategy takes one at a time.

    def messages(self, request: SumRequest) -> list[Message]:
        return (self._secure or self.dispatcher).address(request, self._quorum.present())

    def exchange(self, messages: Iterable[Message]) -> Iterable[Message]:
        return self.dispatcher.exchange(messages)

    def total(self, request: SumRequest, replies: Iterable[Message]) -> Totals:
        layout = request.layout(self.dispatcher.setup.inputs)
        if self._secure:
            total, self.dispatcher.traffic.sites = self._secure.total(request, layout, replies)
            return layout.decode(total)
        answers, total = self.dispatcher.payloads(replies, layout.n_bytes), layout.zeros()
        self._quorum.require(len(answers))
        for answer in answers.values():
            layout.add(total, answer)
        self.dispatcher.traffic.sites = len(answers)
        return layout.decode(total)
