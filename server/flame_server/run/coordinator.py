"""A study from gathering its sites, or resuming, to handing them the model."""

import threading
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from flwr.app import UserConfig
from flwr.serverapp import Grid

from flame_common.computations.preprocessing import Census
from flame_common.errors import DivergedError, FlameError
from flame_common.fitting import fit_model, fold_models
from flame_common.fitting.fusion.decisions import check_decisions
from flame_common.members.base import Round, Task
from flame_common.members.network.defaults import settings_for
from flame_common.members.registry import members_of
from flame_common.model import load_model
from flame_common.protocol.requests import Setup
from flame_common.study import Study
from flame_common.study.file import load_study, update
from flame_common.system.terminal import log
from flame_server.analyses.held_out import HeldOut
from flame_server.analyses.inference.design import plan_design
from flame_server.analyses.odds_ratios import write_regression
from flame_server.analyses.subgroups import plan_groupings
from flame_server.federation.federation import Federation
from flame_server.output import terminal
from flame_server.output.table1 import write_table1
from flame_server.preprocessing import Prepared, prepare
from flame_server.preprocessing.census import settle_scope
from flame_server.preprocessing.outcomes import describe_outcome
from flame_server.run.checkpoint import Checkpoint
from flame_server.run.delivery import deliver
from flame_server.run.journal import Journal
from flame_server.run.metrics import gather_metrics
from flame_server.run.phases import analyses_of, phases_of
from flame_server.run.proposal import proposal_of
from flame_server.run.reference import load_reference
from flame_server.run.status import Status
from flame_server.storage.folder import RunFolder


def run_study(grid: Grid, config: UserConfig) -> None:
    """Run a study, or go on from its checkpoint.

    The config holds `out` (a run folder with its study.yaml), `sites` (how many to wait for) and,
    in a simulation, `pooled` (the sites' pooled training rows).
    """
    folder = RunFolder(Path(str(config["out"])))
    study, saved = load_study(folder.study), folder.restore()
    checkpoint = Checkpoint.unpack(saved) if saved else None
    if checkpoint:
        checkpoint.require_resumable()
    setup = Setup(run=checkpoint.run if checkpoint else uuid.uuid4().hex, cohort=study.cohort)
    proposal = (checkpoint.proposal if checkpoint else None) or proposal_of(study, config)
    federation = Federation(grid, study.federation, setup, proposal)
    dispatcher = federation.dispatcher
    status = Status(folder, dispatcher.statuses, dispatcher.spending, phases_of(study))
    status.phase = "preprocessing"
    with status.publishing("running", then="finished", expected=lambda: federation.sites):
        try:
            if checkpoint:
                federation.use_schema(checkpoint.prepared.inputs, checkpoint.prepared.scope)
                federation.enrol(checkpoint.prepared.sites, checkpoint.prepared.min_sites)
            else:
                federation.gather(int(config["sites"]))
                prepared = start(federation, study)
                checkpoint = Checkpoint(run=setup.run, prepared=prepared, proposal=proposal)
            journal = Journal(federation, folder, status, checkpoint)
            if not saved:
                journal.end_round(Round("preprocessing", saves=True))
            if not folder.metrics.exists():
                if saved and saved.format_version == 1:
                    _upgrade(federation, checkpoint)
                terminal.show_cohort(checkpoint.prepared)
                if outcome := describe_outcome(study.target, checkpoint.prepared.inputs):
                    log.info("%s", outcome)
                task = task_of(federation, study, checkpoint.prepared, config)
                _plan(task, folder, status)
                _fit_and_analyse(federation, task, folder, checkpoint, journal, config)
        finally:
            folder.flush()
        if study.report.enabled:
            _report(folder)
        task = task_of(federation, study, checkpoint.prepared)
        model = load_model(folder.model)
        model.folds = fold_models(task, checkpoint.fitting)
        deliver(federation, folder, study, model)
    folder.discard_state()


def start(federation: Federation, study: Study) -> Prepared:
    """Agree on the features, and raise now whatever could only fail after training."""
    HeldOut(federation, study).check()
    prepared = prepare(federation, study)
    HeldOut(federation, study).check(prepared.inputs)
    plan_groupings(study, prepared.inputs)
    plan_design(study, prepared.inputs)
    task = task_of(federation, study, prepared)
    check_decisions(study, prepared.inputs.decided_classes, prepared.rows)
    warnings = (warning for member in members_of(study) for warning in member.warnings(task))
    return update(prepared, warnings=(*prepared.warnings, *warnings))


def task_of(
    federation: Federation, study: Study, prepared: Prepared, config: UserConfig | None = None
) -> Task:
    """With the run's config, the coordinator's own rows are read too."""
    task = Task(
        federation.sum,
        federation.setup,
        study,
        prepared.rows,
        len(prepared.sites),
        prepared.id,
        say=lambda text: log.info("%s", text),
        fold_rows=prepared.fold_rows,
    )
    if config is None:
        return task
    pooled = Path(str(config["pooled"])) if config.get("pooled") else None
    return replace(task, reference=load_reference(study, prepared.inputs, pooled))


def _upgrade(federation: Federation, checkpoint: Checkpoint) -> None:
    """A run of FLAME 0.1 had no scope, which the noise now depends on."""
    prepared = checkpoint.prepared
    warnings = [
        "An earlier FLAME started this run. Its features and finished rounds are kept, so only the "
        "later rounds had today's noise. The counts of patients are repeated."
    ]
    scope = prepared.scope
    if "validation" in prepared.rows:  # under ε there is no census
        scope, on_scope = settle_scope(federation.setup, federation.sum(Census()))
        warnings += [warning for warning in on_scope if warning not in prepared.warnings]
    checkpoint.prepared = update(
        prepared, scope=scope, warnings=(*prepared.warnings, *warnings), begun_by="0.1.0"
    )
    federation.use_schema(prepared.inputs, scope)


def _plan(task: Task, folder: RunFolder, status: Status) -> None:
    """Record what follows from the cohort."""
    planned = {member.name: member.planned_rounds(task) for member in members_of(task.study)}
    status.planned_rounds = {name: rounds for name, rounds in planned.items() if rounds}
    status.phases = phases_of(task.study, task.schema.outcome.kind)
    if "network" in planned and not task.privacy_plan:
        folder.record_network(settings_for(task))


def _fit_and_analyse(
    federation: Federation,
    task: Task,
    folder: RunFolder,
    checkpoint: Checkpoint,
    journal: Journal,
    config: UserConfig,
) -> None:
    """Each phase's result is saved as it ends, so a resumed study asks for nothing twice."""
    try:
        model = fit_model(task, checkpoint.fitting, journal)
    except DivergedError:
        if any(member.file for member in checkpoint.fitting.members.values()):
            checkpoint.fitting.model(task).save(folder.model)
            log.warning("The last sound network is kept in %s.", folder.model)
        raise
    model.save(folder.model)
    if task.study.report.enabled:
        threading.Thread(target=_prepare_report).start()
    for analysis in analyses_of(task.study, task.schema.outcome.kind):
        if analysis.key not in checkpoint.results:
            journal.begin(analysis.phase)
            analysis.run(federation, task, model, checkpoint)
            journal.end_round(Round(analysis.phase, saves=True))
    folder.flush()
    metrics = gather_metrics(task, checkpoint, model, pooled=bool(config.get("pooled")))
    write_regression(folder.path, metrics)
    write_table1(folder.path, metrics)
    folder.write_metrics(metrics)
    terminal.show_results(metrics)


def _prepare_report() -> None:
    """Loading is over half of the report's time, and can happen while the sites score the model."""
    with suppress(Exception):  # `_report` meets the same fault, and says so
        from flame_server.output.report import prepare_report

        prepare_report()


def _report(folder: RunFolder) -> None:
    """The model and the metrics are on disk by now, and no fault in a chart may cost the run."""
    try:
        from flame_server.output.report import (
            write_report,  # matplotlib takes half a second to import
        )

        write_report(folder.path)
    except Exception as error:
        log.warning(
            "The report was not written (%s). The model and metrics.json are saved, and "
            "`flame report %s` tries again.",
            error if isinstance(error, FlameError) else repr(error),
            folder.path,
        )
