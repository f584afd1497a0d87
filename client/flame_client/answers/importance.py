"""How much each feature moves the model's predictions at a site, as totals."""

import math

import numpy as np

from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.importance import EFFORT, Importance
from flame_common.data.splits import Part
from flame_common.explanation import Explainer
from flame_common.model import Model
from flame_common.protocol.requests import Answer

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@answer.register
def importance(request: Importance, session: Session) -> Answer:
    rows = session.rows(Part.TRAIN)
    # A uniform sample, in which no row's inclusion depends on the others.
    lots = (rows.file_positions + session.setup.cohort.seed) * _GOLDEN_RATIO % 1
    sample = rows.take(np.flatnonzero(lots < request.share))
    if not len(sample.labels):
        return {"rows": 0, "absolute": np.zeros(len(session.setup.inputs.source_columns))}
    explainer = Explainer(Model.carried_by(request), EFFORT)
    explanation = explainer.explain(sample.table(), sample.source)
    # A row on which a member overflows must not decide whether the site answers.
    absolute = np.abs(np.nan_to_num(explanation.values)).mean(axis=2)
    absolute /= session.setup.inputs.outcome.unit
    return {"rows": len(absolute), "absolute": absolute.clip(max=1).sum(axis=0)}
