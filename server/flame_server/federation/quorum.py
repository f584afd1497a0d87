"""How many sites a study needs, and why it has too few."""

from collections.abc import Collection

from flame_common.errors import DivergedError, QuorumError
from flame_common.protocol.kit import POLICY
from flame_common.protocol.refusals import Reason
from flame_common.system.terminal import counted
from flame_server.federation.dispatch import Dispatcher


class ShortfallError(QuorumError):
    """`causes` says why each site is missing, and `reasons` are those of the sites that refused."""

    def __init__(self, headline: str, causes: str, reasons: Collection[Reason | None]) -> None:
        super().__init__(f"{headline} {causes}")
        self.causes, self.reasons = causes, reasons


class Quorum:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.needed = 1

    def present(self) -> list[str]:
        """The sites that can be asked now, if they are enough."""
        attendance = self._dispatcher.attendance
        attendance.refresh()
        self.require(len(attendance.present))
        return sorted(attendance.present)

    def require(self, answered: int) -> None:
        if answered < self.needed:
            raise self.shortfall(self._headline(answered))

    def _headline(self, answered: int) -> str:
        """Sites that refuse a sum for its size are there, and the remedy is another one."""
        refusing = list(self._dispatcher.traffic.reasons.values()).count(Reason.SITES)
        if (here := answered + refusing) < self.needed:
            return f"The study needs {self.needed} sites and has {here}."
        return (
            f"The study has {counted(here, 'site')}, which is too few for a site's policy. Add "
            f"hospitals, or ask the operators to put `min_sites: {here}` in their {POLICY}."
        )

    def shortfall(self, headline: str) -> QuorumError:
        attendance, traffic = self._dispatcher.attendance, self._dispatcher.traffic
        away = {
            name: "is away" for name in attendance.sites or () if name not in attendance.present
        }
        away |= dict.fromkeys(attendance.deciding, Reason.APPROVAL.value)
        by_cause: dict[str, list[str]] = {}
        for name, why in (away | traffic.missing).items():
            by_cause.setdefault(why, []).append(name)
        causes = " ".join(f"{', '.join(names)}: {why}." for why, names in by_cause.items())
        if Reason.DIVERGED in traffic.reasons.values():
            return DivergedError(f"Training diverged. {causes} Lower network.learning_rate.")
        return ShortfallError(headline, causes, set(traffic.reasons.values()))
