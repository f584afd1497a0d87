"""From sums to a fused model. A federation, a site alone and `flame compare` all fit here."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from flame_common.data.event import event_among
from flame_common.data.manifest import FORMAT_OF_CLASSES, FORMAT_VERSION, Manifest
from flame_common.data.outcomes import Calibration
from flame_common.fitting.folds import Fits, as_if_stratified
from flame_common.fitting.fusion import fuse
from flame_common.fitting.fusion.out_of_fold import averaged_over_folds, settle
from flame_common.fitting.fusion.scores import fit_offsets
from flame_common.members.base import Member, MemberState, Round, Task
from flame_common.members.registry import members_of
from flame_common.model import Model
from flame_common.study import Study


class Fusion(BaseModel):
    weights: dict[str, float]
    calibrations: dict[str, Calibration] = {}
    decision_weights: tuple[float, ...] = ()
    margin: float | None = None
    record: dict[str, Any] = {}  # of how they were chosen, for metrics.json


class FitState(BaseModel):
    members: dict[str, MemberState] = {}
    fusion: Fusion | None = None
    has_baseline: bool = False  # whether the offsets of scores are those of the refitted members
    is_settled: bool = False  # on the folds' predictions
    folds: list["FitState"] = []

    def model(self, task: Task) -> Model:
        """Of the members that there are so far. Before fusion they weigh the same."""
        study, files = (
            task.study,
            {name: own.file for name, own in self.members.items() if own.file},
        )
        fusion = self.fusion or Fusion(weights=dict.fromkeys(files, 1 / len(files)))
        scored = task.schema.scored
        manifest = Manifest(
            format_version=FORMAT_VERSION if scored else FORMAT_OF_CLASSES,
            target=study.target,
            id=task.id,
            synthetic=study.synthetic,
            table=study.table_format,
            include=study.include,
            inputs=task.schema,
            event=None if scored else event_among(task.schema.classes, task.rows["train"]),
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

    It goes on from wherever `state` has got to. The folds' models advance in the same rounds.
    """
    state, watcher, members = state or FitState(), watcher or Watcher(), members_of(task.study)
    if state.fusion:  # then it is too late for any other
        members = [member for member in members if member.name in state.fusion.weights]
    fits = Fits(task)
    state.folds = state.folds or [FitState() for _ in task.fold_rows]
    pairs = dict(enumerate(zip(fits.tasks, [*state.folds, state], strict=True)))

    def advance(member: Member, stage: str, take: Callable[..., Iterator[Round]]) -> None:
        rounds = {}
        for model, (own_task, own_state) in pairs.items():
            if (own := own_state.members.setdefault(member.name, MemberState())).stage == stage:
                rounds[model] = take(member, own_task, own)
        if not rounds:
            return
        if stage == "fitting":
            watcher.begin(member.name)
        while rounds:
            ended = fits.run({model: partial(next, own, None) for model, own in rounds.items()})
            done = {model: each for model, each in ended.items() if each}
            rounds = {model: rounds[model] for model in done}
            if done:
                logged = done.get(len(state.folds), Round("folds", done[min(done)].number))
                saves = all(each.saves for each in done.values())
                watcher.end_round(replace(logged, saves=saves), member.name)
        watcher.end_member(member.name)

    for member in members:
        advance(member, "fitting", _fit)
    if not state.fusion:
        watcher.begin("fusion")
        fits.run({model: partial(_fuse, *pair) for model, pair in pairs.items()})
        watcher.end_round(Round("fusion", saves=True))
    watcher.begin("refit")
    for member in members:
        advance(member, "fitted", _refit)
    if task.schema.scored and not state.has_baseline:
        fits.run({model: partial(_fit_baseline, *pair) for model, pair in pairs.items()})
        watcher.end_round(Round("baseline", saves=True))
    # Folds that are hospitals would size the model for a new hospital, and not for these.
    if state.folds and not (task.setup.scope.fold_sites or state.is_settled):
        _settle(task, state)
        watcher.end_round(Round("fusion", 2, saves=True))
    return _with_folds(task, state)


def _with_folds(task: Task, state: FitState) -> Model:
    model = state.model(task)
    model.folds = fold_models(task, state)
    return model


def fold_models(task: Task, state: FitState) -> tuple[Model, ...]:
    folds = zip(state.folds, Fits(task).tasks, strict=False)
    return tuple(as_if_stratified(fold.model(own), own) for fold, own in folds)


def _fit(member: Member, task: Task, state: MemberState) -> Iterator[Round]:
    yield from member.fit(task, state)
    state.stage = "fitted"


def _fuse(task: Task, state: FitState) -> None:
    state.fusion = _fusion_of(*fuse(task, state.model(task)))


def _settle(task: Task, state: FitState) -> None:
    assert state.fusion
    model, record = settle(task, averaged_over_folds(task, _with_folds(task, state)))
    for name, file in model.members.items():
        if file != (own := state.members[name]).file:
            own.file, own.summary = file, own.summary | {"averaged": len(state.folds) + 1}
    state.fusion, state.is_settled = _fusion_of(model, state.fusion.record | record), True


def _fusion_of(model: Model, record: dict[str, Any]) -> Fusion:
    return Fusion(**model.manifest.model_dump(include=set(Fusion.model_fields)), record=record)


def _fit_baseline(task: Task, state: FitState) -> None:
    assert state.fusion
    model, start = state.model(task), state.fusion.calibrations
    state.fusion.calibrations = fit_offsets(task, model, start, refit=task.refits)
    state.has_baseline = True


def _refit(member: Member, task: Task, state: MemberState) -> Iterator[Round]:
    yield from member.refit(task, state)
    state.stage, state.arrays = "refitted", {}
