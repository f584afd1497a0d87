"""Which of a study's sites can be asked now, on any Flower runtime."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from flame_common.protocol.masking.circle import Identity
from flame_common.protocol.refusals import Reason, explain, reason_of
from flame_common.system.terminal import log
from flame_common.transport.wire import payload_of
from flame_server.federation.link.grid import LinkGrid
from flame_server.federation.site_status import SiteStatuses

_POLL_SECONDS = 0.02
# Each refusal is a line of the site's audit log, so a long wait is asked about ever more rarely.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _SHARE_OF_WAIT = 0.2, 45, 0.1


class _Deciding(NamedTuple):
    name: str
    since: float
    next_greeting: float


class Attendance:
    """A node is present once it has answered a greeting, and until it misses a request.

    Nobody waits for a greeting's answer, so a dead, frozen or slow site costs one timeout, and
    is back as soon as it answers. One whose operator has yet to approve is greeted until they do.
    """

    def __init__(self, grid: Grid, greet: Callable[[int], Message], statuses: SiteStatuses) -> None:
        self._grid = grid
        self._greet, self._statuses = greet, statuses
        self._deciding: dict[int, _Deciding] = {}
        self._greeted: dict[int, str] = {}
        self._dismissed: set[int] = set()
        self.present: dict[str, int] = {}
        self.identities: dict[str, Identity] = {}
        self.refused: dict[str, str] = {}
        self.sites: Collection[str] | None = None  # fixed once the study has started
        # The sites that train and those that are held out attend apart.
        self.concerns: Callable[[str], bool] = lambda name: True

    @property
    def deciding(self) -> list[str]:
        return sorted(site.name for site in self._deciding.values())

    def refresh(self) -> None:
        now = time.monotonic()
        resting = (node for node, site in self._deciding.items() if now < site.next_greeting)
        known = {*self.present.values(), *self._greeted, *self._dismissed, *resting}
        connected = set(self._grid.get_node_ids())
        self._dismissed &= connected
        if new := sorted(connected - known):
            pushed = self._grid.push_messages([self._greet(node) for node in new])
            self._greeted.update(zip(new, pushed, strict=False))
        if self._greeted:
            for reply in self._grid.pull_messages(list(self._greeted.values())):
                self._take_greeting(reply)

    def _take_greeting(self, reply: Message) -> None:
        answered = reply.metadata.reply_to_message_id
        node = next(node for node, sent in self._greeted.items() if sent == answered)
        del self._greeted[node]
        certified = self._grid.name_of(node) if isinstance(self._grid, LinkGrid) else None
        if certified and not self.concerns(certified):
            return self._dismissed.add(node)
        if reply.has_error() and reason_of(reply.error.reason) is Reason.APPROVAL:
            if certified and self.sites is not None and certified not in self.sites:
                self._decided(node)
                return self._dismiss(node, certified, "had not approved the study when it started")
            return self._await_decision(node, certified or f"Node {node}")
        self._decided(node)
        if reply.has_error():
            return self._dismiss(node, certified or f"Node {node}", explain(reply.error.reason))
        try:
            greeting = Identity.model_validate_json(payload_of(reply.content))
        except (KeyError, ValueError):
            return self._dismiss(node, certified or f"Node {node}", "sent a malformed greeting")
        name = greeting.name
        if certified and name != certified:
            return self._dismiss(node, certified, "greeted in another site's name")
        if not self.concerns(name):
            return self._dismissed.add(node)
        if self.sites is not None and name not in self.sites:
            return self._dismiss(node, name, "came after the study started, and takes no part")
        if name in self.present:
            return self._dismiss(node, name, "is there twice, and only the first takes part")
        if self.sites is not None:
            log.info("%s is in the study again.", name)
        self.refused.pop(name, None)
        self.present[name], self.identities[name] = node, greeting

    def _await_decision(self, node: int, name: str) -> None:
        now = time.monotonic()
        if not (earlier := self._deciding.get(node)):
            log.info("%s is waiting for its operator to approve the study.", name)
            self._statuses.set_deciding(name, True)
        since = earlier.since if earlier else now
        pause = min(max(_SHARE_OF_WAIT * (now - since), _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._deciding[node] = _Deciding(name, since, now + pause)

    def _decided(self, node: int) -> None:
        if site := self._deciding.pop(node, None):
            self._statuses.set_deciding(site.name, False)

    def _dismiss(self, node: int, name: str, why: str) -> None:
        log.warning("%s %s.", name, why)
        self._dismissed.add(node)
        self.refused[name] = why
        self._statuses.miss(name, why)

    def lose(self, name: str) -> None:
        self.present.pop(name, None)
        self._dismissed.clear()  # one of them may be this site, restarted as a new node

    def wait_until(self, done: Callable[[], bool], timeout: float, needed: int) -> None:
        """With no time limit while the `needed` number of sites depends on those still deciding."""
        deadline = time.monotonic() + timeout
        self.refresh()
        while not done() and (time.monotonic() < deadline or self._awaits_approval(needed)):
            time.sleep(_POLL_SECONDS)
            self.refresh()

    def _awaits_approval(self, needed: int) -> bool:
        return len(self.present) < needed <= len(self.present) + len(self._deciding)
