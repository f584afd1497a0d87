"""A study from gathering its sites, or resuming, to handing them the model."""

import uuid
from pathlib import Path

from flwr.serverapp import Grid

from flame_common.model import load_model
from flame_common.requests import Deliver, Setup
from flame_common.settings_file import load_study
from flame_common.terminal import log
from flame_server import summaries
from flame_server.federation import Federation
from flame_server.phases import Phases
from flame_server.preprocessing import Prepared, prepare
from flame_server.run_folder import Checkpoint, RunFolder


def run_study(grid: Grid, folder: RunFolder, expected_sites: int, pooled: Path | None) -> None:
    """Run the folder's study, or go on from its checkpoint."""
    study, checkpoint = load_study(folder.study), folder.restore()
    run = checkpoint.facts["run"] if checkpoint else uuid.uuid4().hex
    federation = Federation(grid, study.federation, Setup(run=run, cohort=study.cohort))
    try:
        if checkpoint:
            prepared = Prepared.model_validate_json(checkpoint.facts["prepared"])
            federation.use_schema(prepared.inputs)
            federation.enrol(prepared.sites, prepared.min_sites)
        else:
            federation.gather(expected_sites)
            prepared = prepare(federation, study)
            checkpoint = Checkpoint({"run": run, "prepared": prepared.model_dump_json()})
            folder.end_round("preprocessing", 1, federation.take_traffic(), checkpoint)
        if not folder.metrics.exists():
            summaries.show_cohort(prepared)
            Phases(federation, study, prepared, folder, checkpoint).run(pooled)
    finally:
        folder.flush()
    received = federation.deliver(Deliver.carrying(load_model(folder.model)))
    if missed := sorted(set(prepared.sites) - set(received)):
        log.warning(
            "The final model may not have reached %s. Send them %s.",
            ", ".join(missed),
            folder.model,
        )
    folder.discard_state()
