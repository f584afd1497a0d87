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
        return 1 if self.state == "done" else min(self.done / (self.planned or float("inf")), 1)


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

    def _planned_rounds(self, phase: str) -> int | None:
        planned: dict[str, int] = self.run.status.get("planned_rounds", {})
        return planned.get(phase)

    def _planned_phases(self) -> list[str]:
        setting = self.run.setting
        members = {
            "network": setting("network.model") != "none",
            "trees": setting("trees.mode") not in (None, "none"),
            "linear": setting("linear.enabled"),
        }
        has_test = setting("split.test") or setting("split.column")
        can_validate = setting("split.validation") and not setting("privacy.epsilon")
        phases = {
            "preprocessing": True,
            **members,
            "fusion": True,
            "refit": setting("fusion.refit") and can_validate,
            "evaluation": has_test,
            "importance": setting("importance_rows") != 0 and not setting("privacy.epsilon"),
            "sites alone": setting("sites_alone") and has_test,
            "held out": setting("split.held_out"),
        }
        return [phase for phase, is_planned in phases.items() if is_planned]

    @cached_property
    def steps(self) -> list[Step]:
        """The phases that the log shows, and then those that the study still plans."""
        run = self.run
        steps = [
            Step(phase, rounds[-1]["round"] if planned else len(rounds), planned, "done")
            for phase, rounds in run.by_phase.items()
            if phase not in _BRIEF
            for planned in [self._planned_rounds(phase)]
        ]
        if run.metrics:
            return steps
        phases = self._planned_phases()
        begun = max((at for at, phase in enumerate(phases, 1) if phase in run.by_phase), default=0)
        ahead = phases[begun:]
        steps += [Step(phase, 0, self._planned_rounds(phase), "ahead") for phase in ahead]
        # The log only tells what has ended, so a phase goes on until it has had all its rounds.
        last = next((s for s in steps if run.rounds and s.phase == run.rounds[-1]["phase"]), None)
        if last and (last.done < last.planned if last.planned else last.done > 1 or not ahead):
            last.state = "current"
        elif ahead or last:
            steps[-len(ahead) or -1].state = "current"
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
        """Each site's contact record, with its `state`. Those in trouble come first."""
        status = self.run.status
        contacts = status.get("sites", {})
        names = {*contacts, *status.get("expected", ()), *self.run.metrics.get("sites", ())}
        sites = {
            name: {**contacts.get(name, {}), "state": self._state_of(contacts.get(name, {}))}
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
