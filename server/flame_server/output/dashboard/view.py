"""What a run's files say about it now: its state, its progress and its sites."""

import re
import statistics
import time
from dataclasses import dataclass
from functools import cached_property

from flame_server.storage.record import Json, RunRecord

STATES = ("waiting", "running", "finished", "failed", "stopped", "lost", "unfinished")
_SILENT_SECONDS = 5  # the coordinator writes its status every second
_RECENT_ROUNDS = 20
_BRIEF = ("bins", "thresholds", "kelm")  # single steps within a member's training


@dataclass
class Step:
    phase: str
    done: int  # rounds
    planned: int | None
    state: str  # done, current or ahead

    @property
    def share(self) -> float:
        if self.state == "done":
            return 1
        return min(self.done / self.planned, 1) if self.planned else 0.0


def _naturally(name: str) -> str:
    """So that site-2 sorts before site-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold())


class RunView:
    def __init__(self, run: RunRecord) -> None:
        self.run, self.now = run, time.time()

    @cached_property
    def state(self) -> str:
        """`lost`: killed or frozen. `unfinished`: from a version that published no status."""
        status = self.run.status
        if not status:
            return "finished" if self.run.metrics else "unfinished"
        is_live = status["state"] in ("waiting", "running")
        return (
            "lost" if is_live and self.now - status["time"] > _SILENT_SECONDS else status["state"]
        )

    @property
    def is_live(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def elapsed(self) -> float:
        if status := self.run.status:
            return float(status["time"] - status["started"])
        return float(sum(line["seconds"] for line in self.run.rounds))

    @cached_property
    def steps(self) -> list[Step]:
        """The phases that the run published; or, once it has its results, those that it logged."""
        run, planned = self.run, self.run.status.get("planned_rounds", {})
        phases, current = run.status.get("phases"), run.status.get("phase")
        if run.metrics or not phases:
            phases = [phase for phase in run.by_phase if phase not in _BRIEF]
            current = None if run.metrics or not phases else phases[-1]
        steps, state = [], "done" if current or run.metrics else "ahead"
        for phase in phases:
            rounds = run.by_phase.get(phase, [])
            done = rounds[-1]["round"] if rounds and phase in planned else len(rounds)
            steps.append(
                Step(phase, done, planned.get(phase), "current" if phase == current else state)
            )
            state = "ahead" if phase == current else state
        return steps

    @property
    def current(self) -> Step | None:
        return next((step for step in self.steps if step.state == "current"), None)

    @property
    def seconds_left(self) -> float | None:
        """In the current phase, unless it stops early. Another phase's pace would be a guess."""
        step = self.current
        if self.state != "running" or not step or not step.planned or not step.done:
            return None
        recent = self.run.by_phase[step.phase][-_RECENT_ROUNDS:]
        pace: float = statistics.median(line["seconds"] for line in recent)
        return max(step.planned - step.done, 0) * pace

    @property
    def validation(self) -> Json | None:
        """The latest round that has validation figures."""
        return next((line for line in reversed(self.run.rounds) if line.get("validation")), None)

    @property
    def epsilon_spent(self) -> float | None:
        """A patient is in one part of the split, so the run costs the most that any part does."""
        limit: float | None = self.run.setting("privacy.epsilon")
        if not limit or not self.run.status:
            return limit
        return float(max(self.run.status["epsilon_spent"].values(), default=0))

    @cached_property
    def sites(self) -> dict[str, Json]:
        """Each site's status, with its `state`. Those in trouble come first."""
        status = self.run.status
        statuses = status.get("sites", {})
        names = {*statuses, *status.get("expected", ()), *self.run.metrics.get("sites", ())}
        sites = {
            name: {**statuses.get(name, {}), "state": self._state_of(statuses.get(name, {}))}
            for name in sorted(names, key=_naturally)
        }
        return dict(sorted(sites.items(), key=lambda s: s[1]["state"] not in ("gone", "left out")))

    @property
    def holding_up(self) -> list[str]:
        """Sites that are gone with a request unanswered. `flame serve` lets them come back."""
        gone = {name: site for name, site in self.sites.items() if site["state"] == "gone"}
        return [name for name, site in gone.items() if site["asked"] and self.state == "running"]

    def _state_of(self, contact: Json) -> str:
        if contact.get("has_model"):
            return "has the model"
        if contact.get("connected") is False:
            return "gone"
        if contact.get("trouble"):
            return "left out"
        if not self.is_live:
            return "unknown" if contact or not self.run.metrics else "took part"
        return "connected" if contact.get("connected") or contact.get("heard") else "awaited"

    @property
    def events(self) -> list[Json]:
        """Newest first. A run with no status has only what its log says."""
        if self.run.status:
            return list(reversed(self.run.status["events"]))
        return [
            {"site": site, "what": f"{why}, in {line['phase']} round {line['round']}", "times": 1}
            for line in reversed(self.run.rounds)
            for site, why in line.get("missing", {}).items()
        ]
