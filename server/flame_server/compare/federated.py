"""Training one member as `flame simulate` does, over the link, and keeping its predictions."""

import json
import tempfile
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.app import UserConfig
from flwr.serverapp import Grid

from flame_common.data.cohort import PART_COLUMN
from flame_common.data.splits import Part
from flame_common.fitting import FitState, Fusion, Watcher, fit_model
from flame_common.model import Model
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Setup
from flame_common.study import Study
from flame_common.study.file import dump_settings, load_study, update
from flame_common.tables import column_key
from flame_server.compare.folder import JobResult
from flame_server.compare.jobs import Job
from flame_server.compare.rows import LabelledRows
from flame_server.federation.federation import Federation
from flame_server.preprocessing import prepare
from flame_server.run.coordinator import task_of
from flame_server.simulation.hospitals import Hospitals
from flame_server.simulation.launcher import over_the_link, run_simulation
from flame_server.simulation.staging import stage
from flame_server.storage.files import RunFiles


def train_federated(job: Job, rows: LabelledRows, hospitals: Hospitals) -> JobResult:
    trained = JobResult({}, {})

    def coordinate(grid: Grid, config: UserConfig) -> None:
        """A study up to its model. Arms fuse and score their members later, from predictions."""
        study = load_study(RunFiles(Path(str(config["out"]))).study)
        setup = Setup(run=uuid.uuid4().hex, cohort=study.cohort)
        federation = Federation(grid, study.federation, setup)
        federation.gather(int(config["sites"]))
        prepared = prepare(federation, study)
        if job.kind == "preprocessing":
            trained.facts["prepared"] = json.loads(prepared.model_dump_json())
            return
        task = task_of(federation, study, prepared, config)
        # Calibrating a time or a number takes the training rows too, so it is done here.
        state = FitState(fusion=None if task.schema.scored else Fusion(weights={job.kind: 1}))

        class BeforeRefit(Watcher):
            def begin(self, phase: str) -> None:
                if phase == "refit":
                    predicted = _predict(state.model(task), rows, Part.VALIDATION)
                    trained.probabilities["validation"] = predicted

        model = fit_model(task, state, BeforeRefit())
        trained.probabilities["test"] = _predict(model, rows, Part.TEST)
        trained.facts["tuned"] = state.members[job.kind].summary

    with tempfile.TemporaryDirectory(dir=hospitals.scratch) as name:
        scratch = Path(name)
        study = _at_one_site(job.study, rows, scratch / "pool") if job.pooled else job.study
        (study_file := scratch / "study.yaml").write_text(dump_settings(study), encoding="utf-8")
        run_simulation(
            study_file, {}, scratch / "run", scratch, over_the_link(hospitals, coordinate)
        )
    return trained


def _predict(model: Model, rows: LabelledRows, part: Part) -> Floats:
    member: str = next(iter(model.members))
    inputs = rows.encoded(model.manifest.inputs, partial(model.inputs, member))[rows.parts == part]
    outputs = np.nan_to_num(model.uncalibrated(member, inputs))
    return model.calibrated(member, outputs) if model.manifest.inputs.scored else outputs


def _at_one_site(study: Study, rows: LabelledRows, scratch: Path) -> Study:
    """The same study, with every site's training and validation rows in one file."""
    scratch.mkdir()
    staged = stage(update(study, trees=update(study.trees, reference=None)), scratch, pools=True)
    assert staged.pooled
    # Names help to tell an id from a measurement, so they get their spelling back.
    names = [*rows.cohorts[0].file_rows.columns, PART_COLUMN]
    pool = pd.read_parquet(staged.pooled).rename(columns={column_key(n): n for n in names})
    pool.to_parquet(staged.pooled, index=False)
    return update(
        study,
        data=(staged.pooled,),
        classes=staged.study.classes,
        visits=staged.study.visits,
        sites=1,
        site_column=None,
        ignore=(*study.ignore, *filter(None, [study.site_column])),
        split=update(study.split, held_out=()),
        federation=update(study.federation, quorum=None),
    )
