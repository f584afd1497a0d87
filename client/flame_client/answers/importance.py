"""How much each feature moves the model's predictions at a site, as totals."""

import math

import numpy as np

from flame_client.site import Rows
from flame_common.explanation import Explainer
from flame_common.importance_request import EFFORT, Importance
from flame_common.requests import Answer


def importance(rows: Rows, request: Importance) -> Answer:
    order = np.random.default_rng(rows.setup.cohort.seed).permutation(len(rows.table))
    sample = rows.take(order[: math.ceil(request.share * len(order))])
    explanation = Explainer(request.model(), EFFORT).explain(sample.table, sample.source)
    # A row on which a member overflows must not decide whether the site answers.
    absolute = np.abs(np.nan_to_num(explanation.values)).mean(axis=2)
    return {"rows": len(absolute), "absolute": absolute.sum(axis=0)}
