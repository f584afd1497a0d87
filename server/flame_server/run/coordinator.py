"""A study from gathering its sites, or resuming, to handing them the model."""

import uuid
from pathlib import Path

from flwr.serverapp import Grid

from flame_common.errors import FlameError
from flame_common.members.trees.federated import plan_trees
from flame_common.model import load_model
from flame_common.protocol.requests import Deliver, Setup
from flame_common.study import Study
from flame_common.study.file import load_study
from flame_common.system.terminal import log
from flame_server.analyses.subgroups import plan_groupings
from flame_server.federation.federation import Federation
from flame_server.output import terminal as summaries
from flame_server.preprocessing import Prepared, prepare
from flame_server.run.context import OngoingRun
from flame_server.run.phases import Phases
from flame_server.run.status import Status
from flame_server.storage.folder import Checkpoint, RunFolder


def run_study(grid: Grid, folder: RunFolder, expected_sites: int, pooled: Path | None) -> None:
    """Run the folder's study, or go on from its checkpoint."""
    study, checkpoint = load_study(folder.study), folder.restore()
    run_id = checkpoint.facts["run"] if checkpoint else uuid.uuid4().hex
    federation = Federation(grid, study.federation, Setup(run=run_id, cohort=study.cohort))
    contacts = federation.courier.contacts
    folder.on_round = lambda done: contacts.end_round(done.seconds_by_site, done.bytes_by_site)
    status = Status(folder, contacts, federation.courier.spending)
    with status.publishing("running", then="finished", expected=lambda: federation.sites):
        try:
            checkpoint, prepared = _prepare(federation, study, folder, checkpoint, expected_sites)
            if not folder.metrics.exists():
                summaries.show_cohort(prepared)
                run = OngoingRun(federation, study, prepared, folder, checkpoint)
                status.planned_rounds = _plan(run)
                Phases(run).run(pooled)
        finally:
            folder.flush()
        if study.report.enabled:
            _report(folder)
        _deliver(federation, folder)
    folder.discard_state()


def _prepare(
    federation: Federation,
    study: Study,
    folder: RunFolder,
    checkpoint: Checkpoint | None,
    expected_sites: int,
) -> tuple[Checkpoint, Prepared]:
    if checkpoint:
        prepared = Prepared.model_validate_json(checkpoint.facts["prepared"])
        federation.use_schema(prepared.inputs, prepared.scope)
        federation.enrol(prepared.sites, prepared.min_sites)
        return checkpoint, prepared
    federation.gather(expected_sites)
    prepared = prepare(federation, study)
    plan_groupings(study, prepared.inputs)  # so that a mistake shows before training
    run = federation.courier.setup.run
    checkpoint = Checkpoint({"run": run, "prepared": prepared.model_dump_json()})
    folder.end_round("preprocessing", 1, federation.take_traffic(), checkpoint)
    return checkpoint, prepared


def _plan(run: OngoingRun) -> dict[str, int]:
    """Settle what follows from the cohort, and return each member's most rounds."""
    study, planned = run.study, {}
    if study.network.model != "none":
        run.folder.record_network(run.network)
        planned["network"] = run.network.rounds
    if study.trees.mode == "federated":
        planned["trees"] = plan_trees(study, run.prepared).settings.rounds
    return planned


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


def _deliver(federation: Federation, folder: RunFolder) -> None:
    if missed := federation.deliver(Deliver.carrying(load_model(folder.model))):
        log.warning(
            "The final model may not have reached %s. Send them %s.",
            ", ".join(missed),
            folder.model,
        )
