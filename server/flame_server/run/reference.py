"""The rows that the coordinator itself may train on: its own table, or a simulation's pool."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from flame_common.data.cohort import Cohort
from flame_common.data.columns import positions
from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.members.base import Reference
from flame_common.study import Split, Study
from flame_common.study.file import update
from flame_common.system.terminal import log
from flame_common.tables import find_column


def read_reference(path: Path, study: Study) -> Cohort:
    """The table needs no site or split column, and an id only for histories. If it marks test
    rows, they stay out.
    """
    id, split = study.id if study.visits.time else None, Split(test=0, validation=0)
    settings = update(study.cohort, id=id, site_column=None, split=split)
    cohort = Cohort.read(path, settings)
    if study.split.column and find_column(cohort.table.columns, study.split.column):
        split = Split(validation=0, column=study.split.column)
        cohort = replace(cohort, settings=update(settings, split=split))
    return cohort


def load_reference(study: Study, schema: Schema, pooled: Path | None) -> Reference | None:
    path = study.trees.reference or pooled
    if not path or not (study.trees.mode == "central" or study.network.warm_start_epochs):
        return None
    cohort = read_reference(path, study)
    if not pooled:
        log.info("%s. This is the coordinator's own table.", cohort.summary())
    usable = cohort.parts != Part.TEST
    table = cohort.table_for(schema)[usable]
    labels = positions(cohort.labels[usable], schema.classes)
    if (labels < 0).any():
        raise FlameError(
            f"{cohort.source} has the label '{cohort.labels[usable][labels < 0].iloc[0]}', which "
            "no site has. List every class under `classes`, or remove those rows."
        )
    if len(np.unique(labels)) < 2:
        raise FlameError(f"{cohort.source} (trees.reference) needs rows of at least two classes.")
    schema.tree_inputs(table, cohort.source)  # name a missing column before training, not after
    held_out = (cohort.parts[usable] == Part.VALIDATION) & bool(pooled)
    return Reference(cohort.source, table, labels, held_out)
