"""Labelling a table for a conversion model of an earlier release, which learnt two classes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from flame_common.data.cohort import Cohort
from flame_common.data.histories.outcomes import ConversionStatus
from flame_common.errors import FlameError
from flame_common.study.file import update
from flame_common.study.histories import CONVERSION_CLASSES
from flame_common.study.outcome import OutcomeSettings
from flame_common.system.terminal import counted, log


def as_classes(cohort: Cohort) -> Cohort:
    """Only the patients who are known to have converted or stayed stable, labelled so."""
    histories = cohort.histories
    assert histories and histories.statuses is not None
    is_known = histories.included & (histories.statuses <= ConversionStatus.CONVERTED)
    if not (kept := is_known[histories.included]).any():
        raise FlameError(f"No patient in {cohort.source} converted, or was followed to the end.")
    if not kept.all():
        log.warning(
            "An earlier FLAME trained this model without censored patients, and these figures "
            "leave out %s too. So both the predicted and the observed risks are too high. Run the "
            "study again to correct that.",
            counted(int((~kept).sum()), "censored patient"),
        )
    target = str(cohort.column(cohort.settings.target, "the target").name)
    labels = pd.array(np.array(CONVERSION_CLASSES)[histories.statuses[is_known]], "str")
    known = histories.known.take(kept[histories.known.patients])
    return replace(
        cohort,
        settings=update(cohort.settings, outcome=OutcomeSettings(), classes=CONVERSION_CLASSES),
        table=cohort.table[kept].assign(**{target: labels}),
        histories=replace(histories, included=is_known, known=known),
    )
