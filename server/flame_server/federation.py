"""The coordinator's one way to learn from patients: `Federation.sum`."""

from collections.abc import Collection, Iterable, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

from flame_common import errors
from flame_common.errors import FlameError
from flame_common.refusals import Reason
from flame_common.requests import Deliver, Receipt, Request, Scope, Setup, SumRequest
from flame_common.schema import Schema
from flame_common.study import FederationSettings
from flame_common.sums import Layout, Totals
from flame_server.courier import MALFORMED, Courier, S, Traffic
from flame_server.secure_sum import SecureSum

_GREETING_SECONDS = 5  # even a site that is connected needs a moment to answer


class QuorumError(FlameError):
    """Too few sites answered. What was finished is on disk."""


class DivergedError(QuorumError):
    """Too few sites answered because training diverged."""


class RepeatError(QuorumError, errors.RepeatError):
    """An interrupted sum cannot be repeated, because a site that was in it is away."""


class Federation:
    def __init__(self, grid: Grid, settings: FederationSettings, setup: Setup) -> None:
        self.grid = grid
        self.sites: tuple[str, ...] = ()
        self._settings = settings
        self.courier = Courier(grid, setup, settings.timeout)
        self._attendance = self.courier.attendance
        self._attendance.concerns = setup.cohort.split.concerns
        self._held_out = len(setup.cohort.split.held_out)
        self._secure = SecureSum(self.courier) if setup.cohort.privacy.secure_aggregation else None
        self._needed = 1

    @property
    def setup(self) -> Setup:
        return self.courier.setup

    def use_schema(self, schema: Schema, scope: Scope | None = None) -> None:
        setup = self.setup
        self.courier.setup = Setup(
            run=setup.run, cohort=setup.cohort, inputs=schema, scope=scope or setup.scope
        )

    # Who takes part.

    def gather(self, expected: int) -> None:
        """Wait for a new study's sites. Until `enrol`, all must answer unless a quorum is set."""
        attendance, expected = self._attendance, expected - self._held_out
        self._needed = self._settings.quorum or expected
        attendance.wait_until(
            lambda: len(attendance.present) + len(attendance.refused) >= expected,
            self._settings.timeout,
        )
        self.courier.traffic = Traffic(missing=dict(attendance.refused))
        self._require(len(attendance.present))

    def enrol(self, sites: Collection[str], min_sites: int) -> None:
        """Fix the study's sites. A resumed study first gives each of them time to answer."""
        attendance = self._attendance
        self.sites = tuple(sorted(sites))
        self._needed = max(self._settings.to_go_on(len(sites)), min_sites)
        patience = max(self._settings.wait, _GREETING_SECONDS)
        attendance.wait_until(lambda: attendance.present.keys() >= set(sites), patience)
        for name in attendance.present.keys() - set(sites):
            attendance.lose(name)
        attendance.sites = self.sites

    def _present(self) -> list[str]:
        self._attendance.refresh()
        self._require(len(self._attendance.present))
        return sorted(self._attendance.present)

    def _require(self, answered: int) -> None:
        if answered < self._needed:
            raise self._shortfall(f"The study needs {self._needed} sites and has {answered}.")

    def _shortfall(self, headline: str) -> QuorumError:
        away = {name: "is away" for name in self.sites if name not in self._attendance.present}
        by_cause: dict[str, list[str]] = {}
        for name, why in (away | self.courier.traffic.missing).items():
            by_cause.setdefault(why, []).append(name)
        causes = " ".join(f"{', '.join(names)}: {why}." for why, names in by_cause.items())
        if Reason.DIVERGED in by_cause:
            return DivergedError(f"Training diverged. {causes} Lower network.learning_rate.")
        return QuorumError(f"{headline} {causes}")

    # Asking.

    def sum(self, request: SumRequest) -> Totals:
        return self.total(request, self.exchange(self.messages(request)))

    def collect(self, request: Request, kind: type[S]) -> dict[str, S]:
        """Each site's own answer, for the few things that are not sums."""
        answers = self.courier.ask(self.courier.address(request, self._present()), kind)
        self._require(len(answers))
        return answers

    def offer(self, request: Request, kind: type[S], extra_seconds: float = 0) -> dict[str, S]:
        """Ask whoever is there. The study does not depend on their answers."""
        self._attendance.refresh()
        names = sorted(self._attendance.present)
        return self.courier.ask(self.courier.address(request, names), kind, extra_seconds)

    def deliver(self, request: Deliver) -> list[str]:
        """Send the final model, and return the names of those who may not have got it."""
        received = list(self.offer(request, Receipt))
        self.courier.contacts.hand_over(received)
        return sorted(set(self.sites) - set(received))

    @property
    def answered(self) -> int:
        """How many sites were in the last sum."""
        return self.courier.traffic.sites

    def take_traffic(self) -> Traffic:
        traffic, self.courier.traffic = self.courier.traffic, Traffic()
        return traffic

    # The three steps of `sum`, which a Flower strategy takes one at a time.

    def messages(self, request: SumRequest, names: Sequence[str] = ()) -> list[Message]:
        names = names or self._present()
        if not self._secure:
            return self.courier.address(request, names)
        return self._secure.address(request, names, self._require)

    def exchange(self, messages: Iterable[Message]) -> Iterable[Message]:
        return self.courier.exchange(messages)

    def total(self, request: SumRequest, replies: Iterable[Message]) -> Totals:
        layout, secure = request.layout(self.courier.setup.inputs), self._secure
        for _ in range(len(self.sites) + 2):
            payloads = self._well_formed(layout, replies)
            names, earlier = list(payloads), self.courier.earlier_sites
            if not earlier:
                self._require(len(names))
            if not earlier and (not secure or secure.circle.can_unmask(names)):
                total = layout.zeros()
                for payload in payloads.values():
                    layout.add(total, payload)
                if not secure or secure.unmask(layout, total, names):
                    self.courier.traffic.sites = len(names)
                    return layout.decode(total)
                if not (earlier := self.courier.earlier_sites):
                    break
            # No total was revealed, so it is safe to ask again with fresh masks: of the sites that
            # are left, or of exactly those that gave this sum before an interruption.
            assert secure
            secure.abandon()
            if away := sorted(set(earlier) - self._attendance.present.keys()):
                raise RepeatError(
                    f"An interrupted step included {', '.join(away)}. Repeating it without them "
                    "would expose their part, so they must come back."
                )
            replies = self.exchange(self.messages(request, earlier or names))
        raise self._shortfall("Too few sites are left to remove a sum's masks.")

    def _well_formed(self, layout: Layout, replies: Iterable[Message]) -> dict[str, bytes]:
        payloads = self.courier.payloads(replies)
        for name, payload in list(payloads.items()):
            if len(payload) != layout.n_bytes:
                oversized = "sent an oversized reply, which was refused"
                self.courier.miss(name, oversized if len(payload) > layout.n_bytes else MALFORMED)
                del payloads[name]
        return payloads
