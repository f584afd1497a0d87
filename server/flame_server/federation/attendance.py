"""Which of a study's sites can be asked now, on any Flower runtime."""

import time
from collections.abc import Callable, Collection

from flwr.app import Message
from flwr.serverapp import Grid

from flame_common.protocol.masking.circle import Identity
from flame_common.protocol.refusals import explain
from flame_common.system.terminal import log
from flame_common.transport.wire import payload_of
from flame_server.federation.link.grid import LinkGrid

_POLL_SECONDS = 0.02


class Attendance:
    """A node is present once it has answered a greeting, and until it misses a request.

    Nobody waits for a greeting's answer, so a dead, frozen or slow site costs one timeout, and
    is back as soon as it answers.
    """

    def __init__(
        self, grid: Grid, greet: Callable[[int], Message], on_dismissal: Callable[[str, str], None]
    ) -> None:
        self._grid = grid
        self._greet, self._on_dismissal = greet, on_dismissal
        self._greeted: dict[int, str] = {}
        self._dismissed: set[int] = set()
        self.present: dict[str, int] = {}
        self.identities: dict[str, Identity] = {}
        self.refused: dict[str, str] = {}
        self.sites: Collection[str] | None = None  # fixed once the study has started
        # The sites that train and those that are held out attend apart.
        self.concerns: Callable[[str], bool] = lambda name: True

    def refresh(self) -> None:
        known = {*self.present.values(), *self._greeted, *self._dismissed}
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

    def _dismiss(self, node: int, name: str, why: str) -> None:
        log.warning("%s %s.", name, why)
        self._dismissed.add(node)
        self.refused[name] = why
        self._on_dismissal(name, why)

    def lose(self, name: str) -> None:
        self.present.pop(name, None)
        self._dismissed.clear()  # one of them may be this site, restarted as a new node

    def wait_until(self, done: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        self.refresh()
        while not done() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            self.refresh()
