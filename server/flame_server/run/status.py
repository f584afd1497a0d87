"""RUN/status.json: the coordinator's heartbeat, and what it knows of each site.

A thread writes it once a second, so a round pays nothing for it, and a site that drops out shows
in the middle of a long one.
"""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from flame_common.errors import DivergedError, FlameError, QuorumError
from flame_common.system.files import write_atomically
from flame_server.federation.site_status import SiteStatuses
from flame_server.federation.spending import Spending
from flame_server.storage.files import FORMAT_VERSION, RunFiles
from flame_server.storage.folder import WriteError

_BEAT_SECONDS = 1.0


class Status:
    def __init__(
        self, run: RunFiles, statuses: SiteStatuses, spending: Spending, phases: Sequence[str]
    ) -> None:
        self.phases = phases
        self.phase: str | None = None  # the one that is running
        self._run, self._statuses, self._spending = run, statuses, spending
        self._started = time.time()
        self._can_resume = True
        self.planned_rounds: dict[str, int] = {}  # by phase, once the cohort has decided them
        if run.state.exists():
            with suppress(OSError, ValueError, KeyError, TypeError):
                earlier = json.loads(run.status.read_bytes())
                statuses.carry_on_from(earlier)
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
            is_passing = isinstance(failure, QuorumError | WriteError)
            self._can_resume = is_passing and not isinstance(failure, DivergedError)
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
            self._statuses.invite(expected())
            self._statuses.count_down(None)
            self._write(then, expected(), error)

    def _write(self, state: str, expected: Iterable[str], error: str | None = None) -> None:
        status = {
            "format_version": FORMAT_VERSION,
            "state": state,
            "error": error,
            "can_resume": self._can_resume,
            "started": self._started,
            "time": time.time(),
            "phases": self.phases,
            "phase": self.phase,
            "planned_rounds": self.planned_rounds,
            "expected": sorted(expected),
            **self._statuses.snapshot(),
            **self._spending.snapshot(),
        }
        with suppress(FlameError):  # the study finds out about a full disk for itself
            write_atomically(self._run.status, json.dumps(status).encode())
