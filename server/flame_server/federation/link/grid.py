"""A Flower `Grid` whose nodes are the streams that hospitals have opened."""

import queue
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from flame_common.system.terminal import log
from flame_common.transport import flower
from flame_server.federation.site_status import SiteStatuses


@dataclass(frozen=True)
class Goodbye:
    """Ends a stream. With no reason, the study has finished."""

    reason: str = ""
    come_back: bool = False


Outbox = queue.SimpleQueue[bytes | Goodbye]


@dataclass
class _Node:
    name: str
    outbox: Outbox | None = None
    objection: Callable[[], str | None] = lambda: None
    unanswered: dict[str, Message] = field(default_factory=dict)


class LinkGrid(Grid):
    """If `patient`, a site that drops gets its unanswered requests again when it comes back."""

    def __init__(self, *, patient: bool) -> None:
        self.statuses = SiteStatuses()
        self._patient = patient
        self._run = flower.begin_run(1)
        self._changed = threading.Condition()
        self._node_ids: dict[str, int] = {}
        self._nodes: dict[int, _Node] = {}
        self._replies: dict[str, Message] = {}
        self._goodbye: Goodbye | None = None

    # The streams' side.

    def connect(self, name: str, objection: Callable[[], str | None]) -> Outbox:
        outbox: Outbox = queue.SimpleQueue()
        with self._changed:
            if name in self._node_ids:
                log.info("%s has connected again.", name)
            first_free = flower.COORDINATOR_NODE + 1 + len(self._nodes)
            node = self._nodes.setdefault(self._node_ids.setdefault(name, first_free), _Node(name))
            if node.outbox:
                # The old stream is usually dead and not yet known to be, so the new one wins.
                node.outbox.put(Goodbye(f"Another client has connected with the kit of {name}."))
            node.outbox, node.objection = outbox, objection
            self.statuses.connect(name)
            for message in node.unanswered.values():
                outbox.put(flower.to_bytes(message))
            if self._goodbye:
                outbox.put(self._goodbye)
            self._changed.notify_all()
        return outbox

    def disconnect(self, name: str, outbox: Outbox) -> None:
        outbox.put(Goodbye("The stream broke.", come_back=True))
        with self._changed:
            node = self._nodes[self._node_ids[name]]
            if node.outbox is outbox:
                node.outbox = None
                if not self._goodbye:
                    log.warning("%s has disconnected.", name)
                    self.statuses.disconnect(name)
                if not self._patient:
                    self._fail_unanswered(node)
                self._changed.notify_all()

    def receive(self, name: str, data: bytes) -> None:
        """Take a reply. Its author is the stream's certificate, whatever the reply says."""
        try:
            reply = flower.from_bytes(data)
        except ValueError:
            reply = None
        with self._changed:
            node_id = self._node_ids[name]
            node = self._nodes[node_id]
            if self._shut_out(node):
                return
            if reply is None:
                log.warning("Refused a malformed reply from %s.", name)
                self._fail_unanswered(node)
            elif reply.metadata.src_node_id != node_id:
                log.warning("Refused a reply that %s sent in another site's name.", name)
            elif not node.unanswered.pop(reply.metadata.reply_to_message_id, None):
                log.warning("Refused a stale or duplicate reply from %s.", name)
            else:
                self._replies[reply.metadata.reply_to_message_id] = reply
                self.statuses.hear(name)
                self._changed.notify_all()

    def _shut_out(self, node: _Node) -> bool:
        """End a site's part if its certificate was revoked, or expired, since it connected."""
        if not (objection := node.objection()):
            return False
        if node.outbox:
            log.warning("Shut a site out. %s", objection)
            self.statuses.note(node.name, f"was shut out. {objection}")
            self.statuses.disconnect(node.name)
            node.outbox.put(Goodbye(objection))
            node.outbox = None
        self._fail_unanswered(node)
        return True

    def _fail_unanswered(self, node: _Node) -> None:
        for message_id, message in node.unanswered.items():
            self._replies[message_id] = Message(Error(ErrorCode.NODE_UNAVAILABLE), reply_to=message)
        node.unanswered.clear()
        self._changed.notify_all()

    # The launcher's side.

    def name_of(self, node_id: int) -> str:
        return self._nodes[node_id].name

    def connected(self) -> set[str]:
        return {self.name_of(node_id) for node_id in self.get_node_ids()}

    def wait_for_change(self, known: set[str], timeout: float) -> set[str]:
        with self._changed:
            for node in self._nodes.values():
                self._shut_out(node)
            self._changed.wait_for(lambda: self.connected() != known, timeout)
            return self.connected()

    def close(self, goodbye: Goodbye) -> None:
        with self._changed:
            self._goodbye = goodbye
            for node in self._nodes.values():
                if node.outbox:
                    node.outbox.put(goodbye)

    # Flower's side.

    def set_run(self, run: flower.Run) -> None:
        self._run = run

    @property
    def run(self) -> flower.Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        with self._changed:
            return [node_id for node_id, node in self._nodes.items() if node.outbox]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        sent = {uuid.uuid4().hex: message for message in messages}
        for message_id, message in sent.items():
            flower.set_message_id(message, message_id)
        for message_id, data in zip(sent, flower.each_to_bytes(sent.values()), strict=True):
            with self._changed:
                node = self._nodes[sent[message_id].metadata.dst_node_id]
                node.unanswered[message_id] = sent[message_id]
                if self._shut_out(node):
                    continue
                if node.outbox:
                    node.outbox.put(data)
                elif not self._patient:
                    self._fail_unanswered(node)
        return list(sent)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        with self._changed:
            return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        message_ids = set(self.push_messages(messages))
        with self._changed:
            if not self._changed.wait_for(lambda: message_ids <= self._replies.keys(), timeout):
                for node in self._nodes.values():
                    for message_id in message_ids & node.unanswered.keys():
                        del node.unanswered[message_id]
            return self.pull_messages(message_ids)
