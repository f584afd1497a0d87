"""How much of its ε a run has asked for."""

from collections import Counter, defaultdict
from typing import Any

from flame_common.protocol.accounting import Release, epsilon_of
from flame_common.protocol.requests import Request
from flame_common.study import Privacy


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
                part: min(epsilon_of(each, privacy), privacy.epsilon or 0)
                for part, each in by_part.items()
            },
            "releases": [[*release, count] for release, count in releases.items()],
        }

    def carry_on_from(self, earlier: dict[str, Any]) -> None:
        for part, noise, rate, count in earlier["releases"]:
            self._releases[part, noise, rate] = count
