"""From sums to a fused model. A federation, a site alone and `flame compare` all fit here."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from flame_common.data.manifest import Calibration, Manifest
from flame_common.fitting.fusion import fuse
from flame_common.members.base import MemberState, Round, Task
from flame_common.members.registry import members_of
from flame_common.model import Model
from flame_common.study import Study, TableFormat


class Fusion(BaseModel):
    weights: dict[str, float]
    calibrations: dict[str, Calibration] = {}
    decision_weights: tuple[float, ...] = ()
    record: dict[str, Any] = {}  # of how they were chosen, for metrics.json


class FitState(BaseModel):
    members: dict[str, MemberState] = {}
    fusion: Fusion | None = None

    def model(self, task: Task) -> Model:
        """Of the members that there are so far. Before fusion they weigh the same."""
        study, files = (
            task.study,
            {name: own.file for name, own in self.members.items() if own.file},
        )
        fusion = self.fusion or Fusion(weights=dict.fromkeys(files, 1 / len(files)))
        manifest = Manifest(
            target=study.target,
            id=task.id,
            synthetic=study.synthetic,
            table=TableFormat(**study.model_dump(include=set(TableFormat.model_fields))),
            include=study.include,
            inputs=task.schema,
            architecture=study.network.architecture,
            **fusion.model_dump(exclude={"record"}),
        )
        return Model(manifest, files)


class Watcher:
    """Follows a fit. A run's logs its rounds and saves its state; this one does nothing."""

    def begin(self, phase: str) -> None: ...

    def end_round(self, done: Round, member: str | None = None) -> None: ...

    def end_member(self, member: str) -> None: ...


def fitting_phases(study: Study) -> list[str]:
    return [*(member.name for member in members_of(study)), "fusion", "refit"]


def fit_model(task: Task, state: FitState | None = None, watcher: Watcher | None = None) -> Model:
    """Fit each member, fuse them on the validation rows, and then refit them with those too.

    It goes on from wherever `state` has got to.
    """
    state, watcher, members = state or FitState(), watcher or Watcher(), members_of(task.study)

    def follow(member: str, rounds: Iterable[Round]) -> None:
        for done in rounds:
            watcher.end_round(done, member)

    for member in members:
        own = state.members.setdefault(member.name, MemberState())
        if own.stage == "fitting":
            watcher.begin(member.name)
            follow(member.name, member.fit(task, own))
            own.stage = "fitted"
            watcher.end_member(member.name)
    if not state.fusion:
        watcher.begin("fusion")
        model, record = fuse(task, state.model(task))
        chosen = model.manifest.model_dump(include=set(Fusion.model_fields))
        state.fusion = Fusion(**chosen, record=record)
        watcher.end_round(Round("fusion", saves=True))
    watcher.begin("refit")
    for member in members:
        own = state.members[member.name]
        if own.stage == "fitted":
            follow(member.name, member.refit(task, own))
            own.stage, own.arrays = "refitted", {}
            watcher.end_member(member.name)
    return state.model(task)
