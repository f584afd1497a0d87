"""RUN/status.json: the coordinator's heartbeat, and what it knows of each site.

A thread writes it once a second, so a round pays nothing for it, and a site that drops out shows
in the middle of a long one.
"""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from flame_common.errors import FlameError
from flame_common.protocol.accounting import Release, epsilon_of
from flame_common.protocol.requests import Request
from flame_common.study import Privacy
from flame_common.system.files import write_atomically
from flame_server.federation.site_status import Contacts
from flame_server.storage.files import FORMAT_VERSION, RunFiles

_BEAT_SECONDS = 1.0


class Spending:
    """The coordinator's count of the noisy releases that it has asked for, by part."""

    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy
        self._releases: Counter[tuple[str, float, float]] = Counter()
        self._last: Request | None = None

    def note(self, request: Request) -> None:
        # A request that is sent again gets the same noise, and costs nothing more.
        if request.noise and request.part is not None and request is not self._last:
            rate = getattr(request, "sample_rate", 1.0)
            self._releases[request.part.name.lower(), request.noise, rate] += 1
            self._last = request

    def snapshot(self) -> dict[str, Any]:
        releases, privacy = dict(self._releases), self._privacy
        by_part: dict[str, Counter[Release]] = defaultdict(Counter)
        for (part, noise, rate), count in releases.items():
            by_part[part][Release(noise, rate)] = count
        return {
            # A resumed run may count one release twice. The sites, which know, stop at the limit.
            "epsilon_spent": {
                part: min(epsilon_of(each, privacy.delta), privacy.epsilon or 0)
                for part, each in by_part.items()
            },
            "releases": [[*release, count] for release, count in releases.items()],
        }

    def carry_on_from(self, earlier: dict[str, Any]) -> None:
        for part, noise, rate, count in earlier["releases"]:
            self._releases[part, noise, rate] = count


class Status:
    def __init__(self, run: RunFiles, contacts: Contacts, spending: Spending) -> None:
        self._run, self._contacts, self._spending = run, contacts, spending
        self._started = time.time()
        self.planned_rounds: dict[str, int] = {}  # by phase, once the cohort has decided them
        if run.state.exists():
            with suppress(OSError, ValueError, KeyError, TypeError):
                earlier = json.loads(run.status.read_bytes())
                contacts.carry_on_from(earlier)
                spending.carry_on_from(earlier)
                self._started = earlier["started"]

    @contextmanager
    def publishing(
        self, state: str, then: str, expected: Callable[[], Iterable[str]] = tuple
    ) -> Iterator[None]:
        """Say `state` while the block runs, and then say `then`, or else what went wrong."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(_BEAT_SECONDS):
                self._write(state, expected())

        self._write(state, expected())
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        error = None
        try:
            yield
        except FlameError as failure:
            then, error = "failed", str(failure)
            raise
        except Exception as failure:  # its text was not written for others to read
            then, error = "failed", f"{type(failure).__name__}. The coordinator's output has more."
            raise
        except BaseException:
            then = "stopped"
            raise
        finally:
            ended.set()
            heart.join()
            self._write(then, expected(), error)

    def _write(self, state: str, expected: Iterable[str], error: str | None = None) -> None:
        status = {
            "format_version": FORMAT_VERSION,
            "state": state,
            "error": error,
            "started": self._started,
            "time": time.time(),
            "planned_rounds": self.planned_rounds,
            "expected": sorted(expected),
            **self._contacts.snapshot(),
            **self._spending.snapshot(),
        }
        with suppress(FlameError):  # the study finds out about a full disk for itself
            write_atomically(self._run.status, json.dumps(status).encode())
