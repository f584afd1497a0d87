"""What a run's files say about it now: its state, its progress and its sites."""

import math
import re
import shlex
import statistics
import time
from dataclasses import dataclass
from functools import cached_property

from flame_server.storage.record import Json, RunRecord

STATES = ("waiting", "running", "finished", "failed", "stopped", "lost", "unfinished")
_SILENT_SECONDS = 5  # the coordinator writes its status every second
_RECENT_ROUNDS = 20
_IN_TROUBLE = ("gone", "away", "left out", "missed the start")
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


def _event(site: str, what: str) -> Json:
    return {"site": site, "what": what, "times": 1}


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
    def is_simulation(self) -> bool:
        return bool(self.run.setting("data"))

    @property
    def can_resume(self) -> bool:
        return not self.is_simulation and bool(self.run.status.get("can_resume", True))

    @property
    def folder(self) -> str:
        """As it would be typed in a command."""
        return shlex.quote(str(self.run.files.path))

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
        logged = [phase for phase in run.by_phase if phase not in _BRIEF]
        if run.metrics or not phases:
            phases, current = logged, logged[-1] if logged and not run.metrics else None
        elif current == "preprocessing" and (current in logged or self.sites_that_are("deciding")):
            current = None  # it is still gathering its sites, after a resume or for their approval
        reached = current or next((phase for phase in reversed(phases) if phase in logged), None)
        steps, state = [], "done" if reached else "ahead"
        for phase in phases:
            rounds = run.by_phase.get(phase, [])
            done = rounds[-1]["round"] if rounds and phase in planned else len(rounds)
            if phase == reached and not run.metrics:
                state = "ahead"
            steps.append(
                Step(phase, done, planned.get(phase), "current" if phase == current else state)
            )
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
        if self.holding_up:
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
        contacts, held_out = status.get("sites", {}), self.run.setting("split.held_out") or ()
        names = {*contacts, *status.get("expected", ()), *self.run.metrics.get("sites", ())}
        sites = {}
        for name in sorted({*names, *held_out}, key=_naturally):
            site = {**contacts.get(name, {}), "is_held_out": name in held_out}
            site["state"] = self._state_of(name, site)
            site["heard"] = site.get("heard") or site.get("heard_earlier")
            sites[name] = site
        return dict(sorted(sites.items(), key=lambda item: item[1]["state"] not in _IN_TROUBLE))

    def sites_that_are(self, *states: str) -> list[str]:
        return [name for name, site in self.sites.items() if site["state"] in states]

    @property
    def holding_up(self) -> list[str]:
        """Sites that are gone with a request unanswered. `flame serve` lets them come back."""
        gone = {name: site for name, site in self.sites.items() if site["state"] == "gone"}
        return [name for name, site in gone.items() if site["asked"] and self.state == "running"]

    @property
    def seconds_to_timeout(self) -> int | None:
        """Until the round stops waiting. Sites that train alone get longer than the setting."""
        if not self.holding_up or self.run.status.get("phase") == "sites alone":
            return None
        asked = max(self.sites[name]["asked"] for name in self.holding_up)
        return self._seconds_until(asked + self.run.setting("federation.timeout"))

    @property
    def seconds_to_join(self) -> int | None:
        """Until the study starts, or resumes, without the absent sites."""
        deadline = self.run.status.get("join_by")
        return self._seconds_until(deadline) if deadline else None

    def _seconds_until(self, deadline: float) -> int | None:
        return math.ceil(deadline - self.now) if deadline > self.now else None

    @property
    def without_model(self) -> list[str]:
        """The sites of a finished study that did not confirm that they have its model."""
        enrolled = self.run.status.get("expected", ())
        return [
            name
            for name, site in self.sites.items()
            if (name in enrolled or site["is_held_out"]) and site.get("has_model") is False
        ]

    def _state_of(self, name: str, site: Json) -> str:
        is_tracked = name in self.run.status.get("sites", ())
        if site.get("has_model"):
            return "has the model"
        if self._is_outside(name, site):
            return "left out" if site.get("trouble") else "missed the start"
        if site.get("connected") is False:
            return "gone"
        if site.get("deciding") and self.is_live:
            return "deciding"
        if site.get("trouble"):
            return "left out"
        if site["is_held_out"] and not is_tracked and self.state != "waiting":
            return "held out"  # Flower's own runtimes tell no more of it
        is_here = site.get("connected") or site.get("heard")
        if site.get("heard_earlier") and not is_here:
            return "away"
        if not self.is_live:
            return "unknown" if is_tracked or not self.run.metrics else "took part"
        return "connected" if is_here else "awaited"

    def _is_outside(self, name: str, site: Json) -> bool:
        """Whether the study has fixed its sites, and this is not one of them."""
        enrolled = self.run.status.get("expected")
        has_started = self.state != "waiting" or bool(self.run.rounds)
        return bool(has_started and enrolled and name not in enrolled and not site["is_held_out"])

    @property
    def events(self) -> list[Json]:
        """Absences that no event records, and then the newest first."""
        if not self.run.status:  # then there is only what its log says
            return [
                _event(site, f"{why}, in {line['phase']} round {line['round']}")
                for line in reversed(self.run.rounds)
                for site, why in line.get("missing", {}).items()
            ]
        absences = {
            "missed the start": "missed the start, and takes no part",
            "away": "has not come back since the study was resumed",
        }
        return [
            *(_event(name, absences[s]) for s in absences for name in self.sites_that_are(s)),
            *reversed(self.run.status["events"]),
        ]
