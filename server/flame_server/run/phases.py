"""The phases of a run, in order. The run publishes this list, and the dashboard reads it."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from flame_common.errors import QuorumError
from flame_common.fitting import fitting_phases
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.study.outcome import OutcomeKind
from flame_common.system.terminal import log
from flame_server.analyses.evaluation import evaluate
from flame_server.analyses.held_out import evaluate_held_out
from flame_server.analyses.importance import global_importance
from flame_server.analyses.inference import infer
from flame_server.analyses.sites_alone import compare_with_sites_alone
from flame_server.analyses.table1 import describe_patients
from flame_server.federation.federation import Federation
from flame_server.run.checkpoint import Checkpoint


class Analysis(NamedTuple):
    """A phase that finds something out about the finished model."""

    phase: str
    key: str  # of its result in metrics.json
    find: Callable[[Federation, Task, Model], Any]
    is_wanted: Callable[[Study], bool] = lambda study: True
    supports_epsilon: bool = False
    is_optional: bool = True  # else a run that loses its quorum here stops, to be resumed
    outcomes: tuple[OutcomeKind, ...] = ("classes",)  # for any other kind the phase is skipped

    def run(self, federation: Federation, task: Task, model: Model, checkpoint: Checkpoint) -> None:
        """Put the result in the checkpoint, or else a warning for the report."""
        try:
            checkpoint.results[self.key] = self.find(federation, task, model)
        except QuorumError as error:
            if not self.is_optional:
                raise
            warning = f"The {self.phase} phase was skipped, as too few sites were left for it."
            log.warning("%s %s", warning, error)
            prepared, checkpoint.results[self.key] = checkpoint.prepared, None
            checkpoint.prepared = update(prepared, warnings=(*prepared.warnings, warning))


def _has_test(study: Study) -> bool:
    return bool(study.split.test != 0 or study.split.column)


_REGRESSIONS: dict[OutcomeKind, str] = {
    "classes": "odds ratios",
    "survival": "hazard ratios",
    "continuous": "coefficients",
}
ANALYSES = (
    Analysis(
        "evaluation",
        "test",
        evaluate,
        _has_test,
        supports_epsilon=True,
        is_optional=False,
        outcomes=get_args(OutcomeKind),
    ),
    # After the evaluation, since it learns from the test rows too.
    *(
        Analysis(phase, "inference", infer, lambda study: study.has_linear, outcomes=(kind,))
        for kind, phase in _REGRESSIONS.items()
    ),
    Analysis(
        "importance",
        "importance",
        global_importance,
        lambda s: s.importance_rows != 0,
        outcomes=get_args(OutcomeKind),
    ),
    # The last sums, so that their noise can allow for any site that has missed one.
    Analysis("table 1", "table1", describe_patients, outcomes=get_args(OutcomeKind)),
    # After the last sum, so that a site which is slow at this cannot cost the study its quorum.
    Analysis(
        "sites alone",
        "sites_alone",
        compare_with_sites_alone,
        lambda study: study.sites_alone and _has_test(study) and study.split.folds != "sites",
        supports_epsilon=True,
    ),
    Analysis(
        "held out",
        "held_out",
        evaluate_held_out,
        lambda study: bool(study.split.held_out),
        supports_epsilon=True,
        outcomes=get_args(OutcomeKind),
    ),
)


def analyses_of(study: Study, kind: OutcomeKind | None = None) -> list[Analysis]:
    """Give the `kind` of outcome once the sites' tables have shown it."""
    kind = kind or study.outcome.stated_kind or "classes"
    covered = (each for each in ANALYSES if each.supports_epsilon or not study.privacy.epsilon)
    return [each for each in covered if kind in each.outcomes and each.is_wanted(study)]


def phases_of(study: Study, kind: OutcomeKind | None = None) -> list[str]:
    analyses = (each.phase for each in analyses_of(study, kind))
    return ["preprocessing", *fitting_phases(study), *analyses]
