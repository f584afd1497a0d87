"""What the coordinator knows of its dealings with each site. No patient's data is behind it."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_MOST_EVENTS = 200


@dataclass
class SiteStatus:
    connected: bool | None = None  # None before it first connects, and on Flower's own runtimes
    heard: float | None = None  # when it last did anything, in seconds since 1970
    heard_earlier: float | None = None  # the same, before the coordinator was restarted
    asked: float | None = None  # when it was sent the request that it is working on
    trouble: str | None = None  # why it gave no answer when last asked
    deciding: bool = False  # its operator has not yet approved the study
    has_model: bool = False
    bytes_up: int = 0
    bytes_down: int = 0
    rounds: int = 0
    seconds: float = 0  # that it took to answer, over all its rounds
    last_seconds: float | None = None  # in its last round
    last_bytes_up: int | None = None


class SiteStatuses:
    """Written by the study's thread and the link's, and read by the one that publishes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sites: dict[str, SiteStatus] = defaultdict(SiteStatus)
        self._events: deque[dict[str, Any]] = deque(maxlen=_MOST_EVENTS)
        self._took: dict[str, float] = {}
        self._join_by: float | None = None

    def invite(self, names: Iterable[str]) -> None:
        """Keep these sites on the list, even if they never connect."""
        with self._lock:
            for name in names:
                self._sites.setdefault(name, SiteStatus())

    def count_down(self, seconds: float | None) -> None:
        """Say how long the absent sites have left to join, or None if no such time is running."""
        self._join_by = None if seconds is None else time.time() + seconds

    def connect(self, name: str) -> None:
        with self._lock:
            site = self._sites[name]
            if site.connected is not None:
                self._note(name, "connected again")
            site.connected, site.heard = True, time.time()

    def disconnect(self, name: str) -> None:
        with self._lock:
            site = self._sites[name]
            site.connected = False
            if not site.has_model:
                self._note(name, "disconnected")

    def set_deciding(self, name: str, is_deciding: bool) -> None:
        with self._lock:
            self._sites[name].deciding = is_deciding
            if self._sites[name] == SiteStatus():  # a Flower node, known by number until now
                del self._sites[name]

    def ask(self, names: Iterable[str], n_bytes: int) -> None:
        now = time.time()
        with self._lock:
            for name in names:
                site = self._sites[name]
                site.asked, site.bytes_down = now, site.bytes_down + n_bytes

    def hear(self, name: str) -> None:
        """The link calls this as a reply arrives. Other runtimes hand over all replies at once."""
        now = time.time()
        with self._lock:
            site = self._sites[name]
            if site.asked:
                self._took[name] = max(now - site.asked, 0)
            site.asked, site.heard = None, now

    def take_answer(self, name: str, n_bytes: int) -> float:
        """Return the seconds that the site took."""
        if name not in self._took:
            self.hear(name)
        with self._lock:
            site = self._sites[name]
            site.trouble, site.bytes_up = None, site.bytes_up + n_bytes
            return self._took.pop(name, 0)

    def miss(self, name: str, why: str) -> None:
        with self._lock:
            site = self._sites[name]
            site.asked, site.trouble = None, why
            self._took.pop(name, None)
            self._note(name, why)

    def end_round(self, seconds: Mapping[str, float], bytes_up: Mapping[str, int]) -> None:
        with self._lock:
            for name, took in seconds.items():
                site = self._sites[name]
                site.rounds, site.seconds = site.rounds + 1, site.seconds + took
                site.last_seconds, site.last_bytes_up = took, bytes_up[name]

    def hand_over(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self._sites[name].has_model = True

    def note(self, name: str, what: str) -> None:
        with self._lock:
            self._note(name, what)

    def _note(self, name: str, what: str) -> None:
        """A site that keeps dialling in vain must not push every other event out."""
        event = {"time": time.time(), "site": name, "what": what, "times": 1}
        last = next((e for e in reversed(self._events) if e["site"] == name), None)
        if last and last["what"] == what:
            self._events.remove(last)
            event["times"] = last["times"] + 1
        self._events.append(event)

    def snapshot(self) -> dict[str, Any]:
        with self._lock:
            sites = {name: dict(vars(site)) for name, site in self._sites.items()}
            return {"sites": sites, "events": list(self._events), "join_by": self._join_by}

    def carry_on_from(self, earlier: Mapping[str, Any]) -> None:
        """Take over the totals and events of the `snapshot` that an interrupted run left."""
        with self._lock:
            for name, before in earlier["sites"].items():
                site = self._sites[name]
                site.heard_earlier = before["heard"] or before.get("heard_earlier")
                site.has_model = before["has_model"]
                for total in ("bytes_up", "bytes_down", "rounds", "seconds"):
                    setattr(site, total, before[total])
            events = {(e["time"], e["site"]): e for e in (*earlier["events"], *self._events)}
            self._events = deque(events.values(), _MOST_EVENTS)
